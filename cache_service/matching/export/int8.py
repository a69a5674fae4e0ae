"""Changes to a model that make it fit for int8, before it is exported."""

import torch
from torch import Tensor, nn

_ROWS_AT_ONCE = 4_096


def make_ready(module: nn.Module) -> None:
    for name, layer in list(module.named_modules()):
        # The outliers reach the layers that narrow: the feed-forward outputs.
        if isinstance(layer, nn.Linear) and layer.in_features > layer.out_features:
            module.set_submodule(name, _RowScaled(layer))
        elif isinstance(layer, nn.Embedding) and name.endswith("word_embeddings"):
            module.set_submodule(name, _ByteTable(layer.weight.detach()))


class _RowScaled(nn.Module):
    """A linear layer that sees each token scaled to a peak of 1, and scales its result back.

    Int8 has one scale for a whole input. A few tokens have activations hundreds of times the usual
    size, and would otherwise round all the other tokens to zero.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        # Under their usual names, since some models read them from outside.
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, states: Tensor) -> Tensor:
        peak = states.abs().amax(-1, keepdim=True) + 1e-6
        result = nn.functional.linear(states / peak, self.weight) * peak
        return result if self.bias is None else result + self.bias


class _ByteTable(nn.Module):
    """The vocabulary's vectors in one byte a value, rounded as ONNX Runtime's quantiser would.

    They are most of a multilingual model, and the exporter and the quantiser each hold several
    copies of whatever they are given.
    """

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        low, high = table.min().clamp(max=0), table.max().clamp(min=0)
        step = (high - low).double() / 255
        self.step, self.zero = step.float().item(), (-low / step).round().item()
        self.table = nn.Buffer(torch.empty(table.shape, dtype=torch.uint8))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            self.table[rows] = ((table[rows] / self.step).round() + self.zero).clamp(0, 255)

    def forward(self, ids: Tensor) -> Tensor:
        return (self.table[ids].float() - self.zero) * self.step
