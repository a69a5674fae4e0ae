"""Where the models run: the device, ONNX Runtime's sessions, and the threads that call them."""

import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, Literal

import onnxruntime
from onnxruntime.datasets import get_example

from cache_service.core.errors import SetupError
from cache_service.matching.models.prepared import Device

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_NICENESS = 5
"""Much more would starve the models on a machine that has other work."""

log = logging.getLogger(__name__)


def choose_device(wanted: Device | Literal["auto"]) -> Device:
    """CUDA if its provider is installed and starts, which needs a GPU and NVIDIA's libraries."""
    if wanted == "cpu":
        return "cpu"
    cause = "ONNX Runtime has no CUDA provider; install onnxruntime-gpu in place of onnxruntime"
    if _CUDA in onnxruntime.get_available_providers():
        # ONNX Runtime prints its complaints, and standard output may be a command's JSON.
        with redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()
            trial = open_session(Path(get_example("sigmoid.onnx")), "cuda")
        # A provider that cannot start is left out of the session, with no exception.
        if _CUDA in trial.get_providers():
            return "cuda"
        cause = "ONNX Runtime's CUDA provider did not start; see its message above"
        log.warning("%s.", cause)
    if wanted == "cuda":
        raise SetupError(f'models.device is "cuda", but {cause}.')
    return "cpu"


def open_session(path: Path, device: Device) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # A question is too short to share out: a second core does more on a call of its own.
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if device == "cuda":
        # TF32 would move the scores that thresholds were chosen on.
        providers = [(_CUDA, {"use_tf32": "0"}), _CPU]
        return onnxruntime.InferenceSession(str(path), options, providers=providers)
    # The export has optimised the graph already.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options, providers=[_CPU])


def run_graph(session: onnxruntime.InferenceSession, values: dict[str, Any]) -> dict[str, Any]:
    """`values` with the graph's outputs added, so that the next graph can take them."""
    results = session.run(
        None, {tensor.name: values[tensor.name] for tensor in session.get_inputs()}
    )
    return values | {
        t.name: result for t, result in zip(session.get_outputs(), results, strict=True)
    }


def usable_cores() -> int:
    """A container's CPU quota counts, and so does the process's affinity."""
    from joblib import cpu_count

    return int(cpu_count())


def model_threads(name: str, count: int) -> ThreadPoolExecutor:
    """They give way to the event loop, so that busy models do not delay exact hits."""
    return ThreadPoolExecutor(count, thread_name_prefix=name, initializer=_give_way)


def _give_way() -> None:
    # Only Linux gives each thread a priority of its own.
    if sys.platform == "linux":
        with suppress(OSError):
            usual = os.getpriority(os.PRIO_PROCESS, os.getpid())
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), usual + _NICENESS)
