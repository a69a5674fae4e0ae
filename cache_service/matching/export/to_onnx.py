"""Exports one model to ONNX and quantises it. `prepared.py` runs this as a child process."""

import json
import logging
import sys
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from tqdm import tqdm

from cache_service.core.errors import SetupError
from cache_service.core.question import digest
from cache_service.matching.export import deberta, sources
from cache_service.matching.export.adapters import adapter_for
from cache_service.matching.export.graphs import Graph, Step, write_graphs
from cache_service.matching.models.encoders import Floats, log_odds
from cache_service.matching.models.prepared import Device, Manifest, file_hash

# Int8 behaves differently from one CPU to the next, so each export is compared with full
# precision on these pairs, on the machine that makes it.
_PROBES = [
    ("How do I reset my password?", "I forgot my password, how can I get a new one"),
    ("How do I lock my card?", "How do I unlock my card?"),
    ("flights from Oslo to Lima", "flights from Lima to Oslo"),
    ("Is there a fee for paying by cheque?", "do you charge for cheque payments"),
    ("What does the warranty cover?", "How long does the warranty last?"),
    ("怎么修改收货地址", "收货地址如何更改"),
    ("会员怎么开通", "会员怎么取消"),
    ("周末你们营业吗", "请问星期六和星期天开门吗"),
    ("¿Dónde puedo aparcar?", "¿Cuánto cuesta aparcar?"),
    ("パスワードの変更方法", "パスワードを変えるにはどうすればいいですか"),
]
_INPUTS = ("input_ids", "attention_mask")
_MIN_COSINE = 0.98
_MAX_MEAN_DRIFT = 0.03


class _Embedding(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        features = self.model({"input_ids": input_ids, "attention_mask": attention_mask})
        return nn.functional.normalize(features["sentence_embedding"], dim=-1)


class _Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, *types: Tensor) -> Tensor:
        extra = {"token_type_ids": types[0]} if types else {}
        logits: Tensor = self.model(input_ids, attention_mask=attention_mask, **extra).logits
        return logits


class _Lower(nn.Module):
    def __init__(self, short: deberta.ShortDeberta, early_exit: deberta.EarlyExit) -> None:
        super().__init__()
        self.short, self.exit = short, early_exit

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.short.begin(input_ids, attention_mask)
        return self.exit(hidden, attention_mask), hidden


class _Upper(nn.Module):
    def __init__(self, short: deberta.ShortDeberta) -> None:
        super().__init__()
        self.short = short

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        return self.short.finish(hidden, attention_mask)


def export_embedder(name: str, folder: Path, device: Device, step: Step) -> tuple[Manifest, Any]:
    model = sources.load_embedder(name)
    prompt = model.prompts.get(model.default_prompt_name, "")
    texts = [prompt + text for pair in _PROBES for text in pair]
    batches = [model.tokenizer(text, return_tensors="pt") for text in texts]
    inputs = [{key: batch[key] for key in _INPUTS} for batch in batches]
    with torch.no_grad():
        vectors = _Embedding(model)(**inputs[0])
    pooling = [str(module) for module in list(model)[1:]]
    manifest = Manifest(
        name=name,
        identity=digest(sources.weights_identity(model), prompt, pooling),
        window=model.max_seq_length,
        width=vectors.shape[1],
        prompt=prompt,
    )

    def agree(expected: Floats, actual: Floats) -> bool:
        return bool((expected * actual).sum(axis=1).min() >= _MIN_COSINE)

    graph = Graph(_Embedding(model), _INPUTS)
    quantised = write_graphs([graph], inputs, folder, device, agree, step)
    return replace(manifest, quantised=quantised), model.tokenizer


def export_judge(
    name: str, folder: Path, device: Device, path: Path | None, step: Step
) -> tuple[Manifest, Any]:
    model, tokenizer = sources.load_judge(name)
    label = sources.same_answer_label(model)
    identity = sources.weights_identity(model)
    adapter = adapter_for(name, identity, path)
    if adapter:
        adapter.merge_into(model)
        identity = digest(identity, file_hash(path))

    window = min(sources.JUDGE_WINDOW, tokenizer.model_max_length)
    graphs = _judge_graphs(model, window, adapter.exit if adapter else {})
    batches = [tokenizer(*pair, return_tensors="pt") for pair in _PROBES]
    inputs = [{key: batch[key] for key in graphs[0].inputs} for batch in batches]

    def agree(expected: Floats, actual: Floats) -> bool:
        drift = np.abs(expit(log_odds(expected, label)) - expit(log_odds(actual, label)))
        return bool(drift.mean() <= _MAX_MEAN_DRIFT)

    manifest = Manifest(
        name=name,
        identity=identity,
        window=window,
        width=model.config.num_labels,
        label=label,
        adapted=adapter is not None,
        quantised=write_graphs(graphs, inputs, folder, device, agree, step),
        graphs=len(graphs),
        combiner=adapter.combiner.model_dump_json() if adapter and adapter.combiner else None,
    )
    return manifest, tokenizer


def _judge_graphs(model: Any, window: int, exit_weights: dict[str, Tensor]) -> list[Graph]:
    if not deberta.is_supported(model):
        typed = getattr(model.config, "type_vocab_size", 0) > 1
        return [Graph(_Logits(model), (*_INPUTS, "token_type_ids") if typed else _INPUTS)]
    short = deberta.ShortDeberta(model, window)
    short.fold()
    if not exit_weights:
        return [Graph(short, _INPUTS)]
    early_exit = deberta.EarlyExit(model.config.hidden_size)
    early_exit.load_state_dict(exit_weights)
    return [
        Graph(_Lower(short, early_exit), _INPUTS, ("output", "hidden")),
        Graph(_Upper(short), ("hidden", "attention_mask")),
    ]


def main(role: str, name: str, target: str, where: str, adapter: str | None = None) -> None:
    # The tracer and the quantiser warn at length about things that the probes check anyway.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder, device = Path(target), cast(Device, where)
    layout = "{desc} {bar:20} {n}/{total} [{elapsed}]"
    with tqdm(total=3, desc=f"{role}: loading", bar_format=layout) as progress:

        def step(doing: str) -> None:
            progress.update()
            progress.set_description_str(f"{role}: {doing}")

        try:
            if role == "embedder":
                manifest, tokenizer = export_embedder(name, folder, device, step)
            else:
                path = Path(adapter) if adapter else None
                manifest, tokenizer = export_judge(name, folder, device, path, step)
        except SetupError as error:
            (folder / "error.txt").write_text(str(error), encoding="utf-8")
            return
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        manifest = replace(manifest, unknown_id=tokenizer.unk_token_id, device=device)
        fields = asdict(manifest)
        if manifest.graphs == 1 and manifest.combiner is None:
            # The first release may share this folder, and refuses fields that it does not know.
            del fields["graphs"], fields["combiner"]
        (folder / "manifest.json").write_text(json.dumps(fields), encoding="utf-8")
        step("ready")


if __name__ == "__main__":
    main(*sys.argv[1:])
