"""Adapter files: all that was fitted to make a judge of an entailment model.

Format 1 holds low-rank updates, named `<module>.up` and `<module>.down`. Format 2 adds the
combiner, and for a DeBERTa model the early exit, named `exit.*`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from cache_service.core.errors import SetupError
from cache_service.matching.models.combiner import Combiner
from cache_service.matching.models.prepared import DEFAULT_ADAPTER

EXIT = "exit"
_FORMATS = ("1", "2")


@dataclass(frozen=True, slots=True)
class Adapter:
    base: str
    """The identity of the weights that it was fitted to."""
    tensors: dict[str, Tensor]
    combiner: Combiner | None = None

    @classmethod
    def read(cls, path: Path) -> "Adapter":
        try:
            with safe_open(path, framework="pt") as file:
                metadata = file.metadata() or {}
            if metadata.get("format") not in _FORMATS:
                raise SetupError(
                    f"models.adapter: {path} was not written by this release or an older one."
                )
            text = metadata.get("combiner")
            combiner = Combiner.model_validate_json(text) if text else None
            return cls(metadata.get("base", ""), load_file(path), combiner)
        except (OSError, SafetensorError, ValidationError) as error:
            raise SetupError(f"models.adapter: {path} is not an adapter file ({error}).") from error

    def write(self, path: Path) -> None:
        halves = {name: tensor.half().contiguous() for name, tensor in self.tensors.items()}
        metadata = {"format": _FORMATS[-1], "base": self.base}
        if self.combiner:
            metadata["combiner"] = self.combiner.model_dump_json()
        path.write_bytes(save(halves, metadata))

    @property
    def exit(self) -> dict[str, Tensor]:
        """The early exit's weights, if it has one."""
        named = ((name.partition("."), tensor) for name, tensor in self.tensors.items())
        return {rest: tensor.float() for (part, _, rest), tensor in named if part == EXIT}

    def merge_into(self, model: Any) -> None:
        modules = [name.removesuffix(".up") for name in self.tensors if name.endswith(".up")]
        with torch.no_grad():
            for module in modules:
                up, down = (self.tensors[f"{module}.{side}"].float() for side in ("up", "down"))
                model.get_submodule(module).weight += up @ down


def adapter_for(name: str, base: str, path: Path | None) -> Adapter | None:
    """The adapter for the model `name`. The default one is simply left off any other model."""
    adapter = Adapter.read(path) if path else None
    if adapter is None or adapter.base == base:
        return adapter
    if path != DEFAULT_ADAPTER:
        raise SetupError(f"models.adapter: {path} was fitted to another model than {name}.")
    return None
