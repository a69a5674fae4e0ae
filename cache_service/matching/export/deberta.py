"""A faster forward pass for DeBERTa-v3 classifiers, over the weights that transformers loaded.

The stock pass projects all 512 relative positions in every layer on every call, which for a
short pair of questions costs more than the questions do. This one takes only the distances that
occur, can fold their projections into constants, and computes just the first token in the last
layer. Its results equal the stock pass's up to rounding.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

_EXIT_WIDTH = 128


def is_supported(model: Any) -> bool:
    config = model.config
    return (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and config.type_vocab_size <= 1
        and getattr(config, "share_att_key", False)
        and getattr(config, "position_buckets", 0) > 0
        and set(config.pos_att_type) == {"c2p", "p2c"}
        and getattr(config, "conv_kernel_size", 0) == 0
    )


class ShortDeberta(nn.Module):
    """Classifies sequences of at most `window` tokens."""

    def __init__(self, model: Any, window: int) -> None:
        super().__init__()
        self.model = model
        self.window = window
        self.depth = model.config.num_hidden_layers
        self.exit_depth = 2 * self.depth // 3
        self.heads = model.config.num_attention_heads
        encoder = model.deberta.encoder
        span = encoder.position_buckets
        buckets = make_log_bucket_position(
            torch.arange(1 - window, window), span, encoder.max_relative_positions
        )
        rows = (buckets.long() + span).clamp(0, 2 * span - 1)
        self.distances = encoder.get_rel_embedding().detach()[rows]
        self.folded: list[tuple[Tensor, Tensor]] = []

    def fold(self) -> None:
        """Precompute the projections of all distances. The weights must not change afterwards."""
        with torch.no_grad():
            self.folded = [
                self._project(layer.attention.self, self.distances)
                for layer in self.model.deberta.encoder.layer
            ]

    def _project(self, attention: Any, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Distances as queries and as keys, each shaped (heads, distances, head size)."""
        shape = (distances.shape[0], self.heads, -1)
        return (
            attention.query_proj(distances).view(shape).transpose(0, 1).contiguous(),
            attention.key_proj(distances).view(shape).transpose(0, 1).contiguous(),
        )

    def _split(self, states: Tensor) -> Tensor:
        return states.view(states.shape[0], states.shape[1], self.heads, -1).transpose(1, 2)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.finish(self.begin(input_ids, attention_mask), attention_mask)

    def begin(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """The tokens' states after the lower two thirds of the layers."""
        hidden = self.model.deberta.embeddings(input_ids=input_ids, mask=attention_mask)
        return self._layers(hidden, attention_mask, range(self.exit_depth))

    def finish(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        hidden = self._layers(hidden, attention_mask, range(self.exit_depth, self.depth))
        logits: Tensor = self.model.classifier(self.model.pooler(hidden))
        return logits

    def _layers(self, hidden: Tensor, attention_mask: Tensor, depths: range) -> Tensor:
        batch, length = attention_mask.shape
        near = slice(self.window - length, self.window + length - 1)
        positions = torch.arange(length)
        distance = positions[:, None] - positions[None, :] + (length - 1)
        distance = distance.expand(batch, self.heads, length, length)
        padding = (1.0 - attention_mask[:, None, None, :].to(hidden.dtype)) * -1e4

        for depth in depths:
            layer = self.model.deberta.encoder.layer[depth]
            attention = layer.attention.self
            if self.folded:
                as_query, as_key = (table[:, near] for table in self.folded[depth])
            else:
                as_query, as_key = self._project(attention, self.distances[near])
            rows = slice(1) if depth == self.depth - 1 else slice(None)
            query = self._split(attention.query_proj(hidden[:, rows]))
            key = self._split(attention.key_proj(hidden))
            value = self._split(attention.value_proj(hidden))
            scores = (
                query @ key.transpose(2, 3)
                + (query @ as_key.transpose(1, 2)).gather(3, distance[:, :, rows])
                + (as_query @ key.transpose(2, 3)).gather(2, distance[:, :, rows])
            )
            weights = (scores * (3 * attention.attention_head_size) ** -0.5 + padding).softmax(-1)
            mixed = (weights @ value).transpose(1, 2).flatten(2)
            hidden = layer.attention.output(mixed, hidden[:, rows])
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return hidden


class EarlyExit(nn.Module):
    """Gives log-odds from the lower two thirds of the layers, which is enough for a clear pair.

    One token can tell two questions apart, so it takes the peak over tokens as well as the mean.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens = nn.Linear(width, _EXIT_WIDTH)
        self.verdict = nn.Linear(2 * _EXIT_WIDTH, 1)

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask[:, :, None]
        features = self.tokens(hidden).relu() * mask
        pooled = torch.cat([features.amax(1), features.sum(1) / mask.sum(1)], dim=1)
        log_odds: Tensor = self.verdict(pooled)
        return log_odds
