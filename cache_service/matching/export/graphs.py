"""Writes a model as the smallest ONNX graphs that agree with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from cache_service.core.errors import SetupError
from cache_service.matching.export import int8
from cache_service.matching.models.encoders import Floats
from cache_service.matching.models.prepared import GRAPHS, Device
from cache_service.matching.models.runtime import open_session, run_graph

Inputs = dict[str, Tensor]
Step = Callable[[str], None]
"""Tells the user what comes next."""


@dataclass(frozen=True, slots=True)
class Graph:
    """A model is one graph, or a chain in which each reads the `hidden` of the one before."""

    module: nn.Module
    inputs: Sequence[str]
    outputs: Sequence[str] = ("output",)

    def run(self, values: Inputs) -> Inputs:
        results = self.module.eval()(*(values[name] for name in self.inputs))
        results = results if isinstance(results, tuple) else (results,)
        return values | dict(zip(self.outputs, results, strict=True))


def write_graphs(
    graphs: Sequence[Graph],
    probes: Sequence[Inputs],
    folder: Path,
    device: Device,
    agree: Callable[[Floats, Floats], bool],
    step: Step,
) -> bool:
    """Returns whether they are quantised."""
    step("exporting")
    full = [folder / f"full-{at}.onnx" for at in range(len(graphs))]
    small = [folder / f"int8-{at}.onnx" for at in range(len(graphs))]
    expected, values = [], probes
    with torch.no_grad():
        for graph, path in zip(graphs, full, strict=True):
            example, values = values[0], [graph.run(probe) for probe in values]
            expected.append(torch.cat([probe["output"] for probe in values]).numpy())
            if device == "cpu":
                int8.make_ready(graph.module)
            _trace(graph, example, path)

    def agrees(paths: Sequence[Path]) -> bool:
        feeds = [{name: tensor.numpy() for name, tensor in probe.items()} for probe in probes]
        for path, files, wanted in zip(paths, GRAPHS, expected, strict=False):
            _optimise(path, *files, device)
            session = open_session(folder / files[0], device)
            feeds = [run_graph(session, feed) for feed in feeds]
            if not agree(wanted, np.vstack([feed["output"] for feed in feeds])):
                return False
        return True

    def agrees_in_int8(reduce_range: bool) -> bool:
        for source, target in zip(full, small, strict=True):
            quantize_dynamic(
                source, target, ["MatMul"], per_channel=True, reduce_range=reduce_range
            )
        return agrees(small)

    step("quantising")
    # A reduced range avoids the overflow that CPUs without VNNI suffer. CUDA has no kernels for
    # these int8 operators, and would hand each of them back to the CPU.
    quantised = device == "cpu" and (agrees_in_int8(False) or agrees_in_int8(True))
    if not quantised and not agrees(full):
        raise SetupError("This model gives other results in ONNX Runtime; choose another one.")
    for path in (*full, *small):
        path.unlink(missing_ok=True)
    return quantised


def _trace(graph: Graph, example: Inputs, path: Path) -> None:
    torch.onnx.export(
        graph.module,
        tuple(example[name] for name in graph.inputs),
        path,
        input_names=graph.inputs,
        output_names=graph.outputs,
        # The probes differ in length, which shows up any size that was frozen in.
        dynamic_axes={name: {1: "tokens"} for name in (*graph.inputs, *graph.outputs[1:])},
        opset_version=17,
        dynamo=False,
    )


def _optimise(source: Path, graph: str, weights: str, device: Device) -> None:
    """Save the graph optimised, with its weights apart, so that a start only has to map them."""
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    # Past the basic level a graph holds operators that were chosen for the CPU.
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if device == "cpu" else levels.ORT_ENABLE_BASIC
    )
    options.optimized_model_filepath = str(source.with_name(graph))
    apart = "session.optimized_model_external_initializers"
    options.add_session_config_entry(f"{apart}_file_name", weights)
    options.add_session_config_entry(f"{apart}_min_size_in_bytes", "4096")
    onnxruntime.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])
