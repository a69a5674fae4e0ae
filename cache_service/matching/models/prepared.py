"""Models as the service runs them: exported once to ONNX, and kept in the user's cache folder."""

import hashlib
import json
import logging
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from filelock import FileLock

from cache_service.core.errors import SetupError
from cache_service.core.question import digest

DEFAULT_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_JUDGE = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
FITTED = Path(__file__).parents[1] / "fitted"
NAMED_ADAPTERS = {
    "builtin:judge-1": FITTED / "judge.safetensors",
    "builtin:judge-2": FITTED / "judge-2.safetensors",
}
"""The shipped judges, as `models.adapter` names them."""
DEFAULT_ADAPTER = NAMED_ADAPTERS["builtin:judge-2"]
GRAPHS = (("model.onnx", "weights.bin"), ("upper.onnx", "upper.bin"))
"""The files of each graph. Only a judge with an early exit has the second."""

FORMAT = 2
"""Part of a prepared model's folder name, so that a change of export makes a new folder."""

Role = Literal["embedder", "judge"]
Device = Literal["cpu", "cuda"]
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Manifest:
    """What the export learnt about a model."""

    name: str
    identity: str
    """A hash of the weights. Vectors and thresholds hold only for the identity that made them."""
    window: int
    """The most tokens that the model reads."""
    width: int
    """An embedder's dimensions, or a judge's number of labels."""
    label: int = 0
    """The judge's label for "same answer"."""
    unknown_id: int | None = None
    adapted: bool = False
    prompt: str = ""
    quantised: bool = False
    device: Device = "cpu"
    format: int = FORMAT
    graphs: int = 1
    combiner: str | None = None
    """The judge's `Combiner`, as JSON."""

    @property
    def arithmetic(self) -> str:
        """Scores move a little with this, though the weights are the same."""
        return f"int8-{self.format}" if self.quantised else "float32"


@dataclass(frozen=True, slots=True)
class Prepared:
    folder: Path
    manifest: Manifest


def prepare(
    role: Role, name: str, cache_dir: Path, adapter: Path | None = None, device: Device = "cpu"
) -> Prepared:
    """Find the prepared form of a hub model or a model folder, exporting it the first time."""
    try:
        recipe = digest(FORMAT, _source(name), file_hash(adapter), device)
        folder = cache_dir / f"{role}-{recipe[:16]}"
        if not _is_whole(folder):
            cache_dir.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not _is_whole(folder):
                    _export(role, name, folder, device, adapter)
        return Prepared(folder, _manifest(folder))
    except OSError as error:
        raise SetupError(
            f"Cannot prepare the {role}: {error}. Check models.cache_dir and models.adapter."
        ) from error


def _manifest(folder: Path) -> Manifest:
    return Manifest(**json.loads((folder / "manifest.json").read_bytes()))


def _is_whole(folder: Path) -> bool:
    if not (folder / "manifest.json").is_file():
        return False
    files = ["tokenizer.json", *chain(*GRAPHS[: _manifest(folder).graphs])]
    return all((folder / name).is_file() for name in files)


def _source(name: str) -> object:
    """A hub model is known by its name, so that a second start needs no network."""
    folder = Path(name)
    if not folder.is_dir():
        return name
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]


def file_hash(path: Path | None) -> str | None:
    return None if path is None else hashlib.sha256(path.read_bytes()).hexdigest()


def _export(role: Role, name: str, folder: Path, device: Device, adapter: Path | None) -> None:
    """Export in a child process: the serving process never imports torch or keeps its memory."""
    log.info("Preparing the %s %s. This happens once, and takes a minute or two.", role, name)
    scratch = folder.with_suffix(".partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    command = [sys.executable, "-m", "cache_service.matching.export.to_onnx", role, name]
    command += [str(scratch), device, *([str(adapter)] if adapter else [])]
    try:
        status = subprocess.call(command, stdout=2)
        if (scratch / "error.txt").exists():
            raise SetupError((scratch / "error.txt").read_text(encoding="utf-8"))
        if status != 0:
            raise SetupError(
                f"Exporting the {role} {name} ended with status {status}; see the output above. "
                "It needs about 4 GB of memory and 3 GB of disk."
            )
        shutil.rmtree(folder, ignore_errors=True)
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
