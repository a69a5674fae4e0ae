"""Fits a low-rank adapter (LoRA) that turns an entailment model into a "same answer" judge."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from cache_service.matching.export import deberta, sources
from cache_service.matching.models.encoders import model_text
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.fit.examples import draw_examples

_RANK = 16
_SCALE = 2.0
_FROZEN_LAYERS = 3
"""The lowest layers get no adapter, which spares their backward pass."""
_BATCH = 24
_LEARNING_RATE = 7e-4
_SMOOTHING = 0.005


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


def _attach(model: Any, dtype: torch.dtype) -> dict[str, _Adapted]:
    adapters = {}
    for name, module in list(model.requires_grad_(False).named_modules()):
        if isinstance(module, nn.Linear):
            module.to(dtype)
            layer = re.search(r"\.(\d+)\.", name)
            if layer is None or int(layer[1]) >= _FROZEN_LAYERS:
                adapters[name] = _Adapted(module)
                model.set_submodule(name, adapters[name])
    return adapters


def _batches(examples: list[Pair], tokenizer: Any, random: Random) -> Iterator[list[Pair]]:
    """Batches of like length, in random order, so that little time goes on padding."""
    lengths = tokenizer([e.a for e in examples], [e.b for e in examples], return_length=True)
    order = sorted(range(len(examples)), key=lambda i: (lengths["length"][i], random.random()))
    starts = list(range(0, len(order), _BATCH))
    random.shuffle(starts)
    for start in starts:
        yield [examples[i] for i in order[start : start + _BATCH]]


def fit_judge(name: str, pairs: Sequence[Pair], out: Path, *, epochs: int, seed: int = 0) -> None:
    """Fit an adapter for the model `name` on `pairs`, and write it to `out`."""
    torch.manual_seed(seed)
    random = Random(seed)
    model, tokenizer = sources.load_judge(name)
    label, identity = sources.same_answer_label(model), sources.weights_identity(model)
    window = min(sources.JUDGE_WINDOW, tokenizer.model_max_length)
    short = deberta.ShortDeberta(model, window) if deberta.is_supported(model) else None
    half = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    adapters = _attach(model, torch.bfloat16 if half else torch.float32)

    batches = [
        batch
        for _ in range(epochs)
        for batch in _batches(draw_examples(pairs, random), tokenizer, random)
    ]
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(parameters, lr=_LEARNING_RATE, fused=True)
    warm_up = len(batches) // 20 + 1
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / warm_up, 1 - step / len(batches))
    )
    progress, average = tqdm(batches, desc="Fitting the judge", unit="batch"), 0.5
    for batch in progress:
        texts = [model_text(e.a) for e in batch], [model_text(e.b) for e in batch]
        inputs = tokenizer(
            *texts, padding=True, truncation=True, max_length=window, return_tensors="pt"
        )
        with torch.autocast("cpu", enabled=half):
            logits = (
                short(inputs["input_ids"], inputs["attention_mask"])
                if short
                else model(**inputs).logits
            )
        targets = torch.tensor([1 - _SMOOTHING if e.same else _SMOOTHING for e in batch])
        loss = nn.functional.binary_cross_entropy_with_logits(_log_odds(logits, label), targets)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        average += (loss.item() - average) * 0.02
        progress.set_postfix(loss=f"{average:.3f}", refresh=False)

    factors: dict[str, Tensor] = {}
    for module, adapter in adapters.items():
        factors |= {f"{module}.up": adapter.up * _SCALE, f"{module}.down": adapter.down}
    sources.save_adapter(out, identity, factors)


def _log_odds(logits: Tensor, label: int) -> Tensor:
    logits = logits.float()
    others = [column for column in range(logits.shape[1]) if column != label]
    return logits[:, label] - (logits[:, others].logsumexp(1) if others else 0)
