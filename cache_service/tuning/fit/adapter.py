"""Fits a low-rank adapter (LoRA) that turns an entailment model into a "same answer" judge."""

import logging
import pickle
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from cache_service.core.question import digest
from cache_service.matching.export import deberta, sources
from cache_service.matching.export.adapters import EXIT
from cache_service.matching.models.encoders import in_order, model_text
from cache_service.tuning.files.pairs import Pair

_RANK = 16
_SCALE = 2.0
_FROZEN_SHARE = 0.25
"""The lowest layers get no adapter, which spares their backward pass."""
_BATCH = 32
_LEARNING_RATE = 4e-4
_SMOOTHING = 0.01
_TRAP_WEIGHT = 1.25
"""Thresholds lie among the highest-scoring traps, so their order matters most."""
_EXIT_WEIGHT = 0.5
_CHECKPOINT_SECONDS = 60

log = logging.getLogger(__name__)


class _Adapted(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Parameter(torch.randn(_RANK, base.in_features) * base.in_features**-0.5 / 2)
        self.up = nn.Parameter(torch.zeros(base.out_features, _RANK))

    def forward(self, states: Tensor) -> Tensor:
        rows = states.reshape(-1, states.shape[-1])
        adapted = torch.addmm(self.base(rows), rows @ self.down.T, self.up.T, alpha=_SCALE)
        return adapted.view(*states.shape[:-1], -1)


class Student(nn.Module):
    """A frozen model with the few weights that are fitted: its adapter, and its early exit."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model, self._tokenizer = sources.load_judge(name)
        self.base = sources.weights_identity(self.model)
        self._label = sources.same_answer_label(self.model)
        self._window = min(sources.JUDGE_WINDOW, self._tokenizer.model_max_length)
        self._half = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self.short, self.exit = None, None
        if deberta.is_supported(self.model):
            self.short = deberta.ShortDeberta(self.model, self._window)
            self.exit = deberta.EarlyExit(self.model.config.hidden_size)
        self._fitted = self._attach()

    def _attach(self) -> dict[str, nn.Parameter]:
        fitted = dict(self.exit.named_parameters(EXIT)) if self.exit else {}
        frozen = int(_FROZEN_SHARE * self.model.config.num_hidden_layers)
        for name, module in list(self.model.requires_grad_(False).named_modules()):
            if isinstance(module, nn.Linear):
                module.to(torch.bfloat16 if self._half else torch.float32)
                layer = re.search(r"\.(\d+)\.", name)
                if layer is None or int(layer[1]) >= frozen:
                    self.model.set_submodule(name, adapted := _Adapted(module))
                    fitted |= {f"{name}.up": adapted.up, f"{name}.down": adapted.down}
        return fitted

    def tensors(self) -> dict[str, Tensor]:
        """The fitted weights, as an adapter file holds them."""
        return {name: value.detach() * _scale(name) for name, value in self._fitted.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name in tensors.keys() & self._fitted.keys():
            self._fitted[name].data.copy_(tensors[name].float() / _scale(name))

    def batches(self, examples: Sequence[Pair], random: Random) -> list[list[Pair]]:
        """Batches of like length, in random order, so that little time goes on padding."""
        lengths = [len(ids) for ids in self._encode(examples)["input_ids"]]
        order = sorted(range(len(examples)), key=lambda i: (lengths[i], random.random()))
        starts = list(range(0, len(order), _BATCH))
        random.shuffle(starts)
        return [[examples[i] for i in order[start : start + _BATCH]] for start in starts]

    def opinions(self, pairs: Sequence[Pair], doing: str, early: bool = True) -> list[list[float]]:
        """All that `Judge.opinions` would give for each pair, in the same order."""
        ordered = [Pair(*in_order(pair.a, pair.b), same=pair.same) for pair in pairs]
        found: dict[Pair, list[float]] = {}
        for batch in tqdm(self.batches(ordered, Random(0)), doing, unit="batch"):
            with torch.no_grad():
                forward, first = self(batch)
                swapped = [Pair(pair.b, pair.a, pair.same) for pair in batch]
                columns = [first, forward] if early and self.exit else [forward, self(swapped)[0]]
            found |= dict(zip(batch, torch.stack(columns, 1).tolist(), strict=True))
        return [found[pair] for pair in ordered]

    def _encode(self, pairs: Sequence[Pair], **options: Any) -> Any:
        texts = [model_text(pair.a) for pair in pairs], [model_text(pair.b) for pair in pairs]
        return self._tokenizer(*texts, truncation=True, max_length=self._window, **options)

    def forward(self, batch: Sequence[Pair]) -> tuple[Tensor, Tensor | None]:
        """The log-odds of "same answer", from the last layer and from the early exit."""
        inputs = self._encode(batch, padding=True, return_tensors="pt")
        mask, early = inputs["attention_mask"], None
        with torch.autocast("cpu", enabled=self._half):
            if self.short and self.exit:
                hidden = self.short.begin(inputs["input_ids"], mask)
                logits, early = self.short.finish(hidden, mask), self.exit(hidden, mask)[:, 0]
            else:
                logits = self.model(**inputs).logits
        logits = logits.float()
        others = [column for column in range(logits.shape[1]) if column != self._label]
        late = logits[:, self._label] - (logits[:, others].logsumexp(1) if others else 0)
        return late, None if early is None else early.float()


def _scale(name: str) -> float:
    return _SCALE if name.endswith(".up") else 1.0


def _loss(student: Student, batch: Sequence[Pair]) -> Tensor:
    entropy = nn.functional.binary_cross_entropy_with_logits
    labels = torch.tensor([1 - _SMOOTHING if pair.same else _SMOOTHING for pair in batch])
    late, early = student(batch)
    loss = entropy(late, labels, torch.where(labels > 0.5, 2 - _TRAP_WEIGHT, _TRAP_WEIGHT))
    if early is None:
        return loss
    # The exit also learns from the last layer, whose doubt says which pairs are hard.
    softened = (labels + late.detach().sigmoid()) / 2
    return loss + _EXIT_WEIGHT * entropy(early, softened)


def train(
    student: Student, batches: Sequence[Sequence[Pair]], checkpoint: Path, start: str | None
) -> None:
    """Resumes from a `checkpoint` that was made with these batches, from the same `start`."""
    run = digest(student.base, start, [[(p.a, p.b, p.same) for p in batch] for batch in batches])
    parameters = [parameter for parameter in student.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(parameters, betas=(0.9, 0.99), fused=True)
    done = _resume(checkpoint, run, student, optimiser)
    warm_up, saved, average = len(batches) // 20 + 1, time.monotonic(), None
    steps = range(done, len(batches))
    progress = tqdm(steps, "Fitting the judge", len(batches), initial=done, unit="batch")
    for step in progress:
        rate = min((step + 1) / warm_up, 1 - step / len(batches))
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * rate
        loss = _loss(student, batches[step])
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        average = loss.item() if average is None else average + (loss.item() - average) * 0.02
        progress.set_postfix(loss=f"{average:.3f}", refresh=False)
        if time.monotonic() - saved > _CHECKPOINT_SECONDS or step == steps[-1]:
            state = {"tensors": student.tensors(), "optimiser": optimiser.state_dict()}
            partial = checkpoint.with_name(f"{checkpoint.name}.partial")
            torch.save({"run": run, "done": step + 1, **state}, partial)
            partial.replace(checkpoint)
            saved = time.monotonic()


def _resume(checkpoint: Path, run: str, student: Student, optimiser: torch.optim.Optimizer) -> int:
    """The number of batches that are done already."""
    if not checkpoint.exists():
        return 0
    try:
        state = torch.load(checkpoint, weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        state = {}
    if state.get("run") != run:
        log.warning("%s is damaged or from another run, so the fit starts over.", checkpoint)
        return 0
    student.restore(state["tensors"])
    optimiser.load_state_dict(state["optimiser"])
    return int(state["done"])
