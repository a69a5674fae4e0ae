"""Exports one model to ONNX and quantises it. `prepared.py` runs this as a child process."""

import hashlib
import json
import logging
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from tqdm import tqdm

from cache_service.core.errors import SetupError
from cache_service.core.question import digest
from cache_service.matching import deberta, sources
from cache_service.matching.models import Floats, open_session, probabilities
from cache_service.matching.prepared import SHIPPED_ADAPTER, Manifest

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
_MIN_COSINE = 0.98
_MAX_MEAN_DRIFT = 0.03
# The feed-forward output sees activations with large outliers, and int8 there ruins the judge.
_KEEP_FLOAT = re.compile(r"(?<!attention)(?:/output|/output_\d+)/dense(?:_\d+)?/MatMul$")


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


def _write_onnx(
    module: nn.Module,
    inputs: dict[str, Tensor],
    folder: Path,
    agree: Callable[[Floats, Floats], bool],
    step: Callable[[str], None],
) -> bool:
    """Write the smallest graph that agrees with the module. Returns whether it is quantised."""
    full, small = folder / "full.onnx", folder / "int8.onnx"
    step("exporting")
    with torch.no_grad():
        expected = module.eval()(*inputs.values()).numpy()
        torch.onnx.export(
            module,
            # Tracing another shape than the probes' shows up any size that was frozen in.
            tuple(tensor[:2, :-1] for tensor in inputs.values()),
            full,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in inputs},
            opset_version=17,
            dynamo=False,
        )
    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
    nodes = onnx.load(full, load_external_data=False).graph.node
    keep_float = [node.name for node in nodes if _KEEP_FLOAT.search(node.name)]
    step("quantising")
    # A reduced range avoids the overflow that CPUs without VNNI suffer.
    for reduce_range in (False, True):
        quantize_dynamic(
            full,
            small,
            op_types_to_quantize=["MatMul", "Gather"],
            per_channel=True,
            reduce_range=reduce_range,
            nodes_to_exclude=keep_float + [n.name for n in nodes if _is_positional(n)],
        )
        if agree(expected, _optimise(small, folder).run(None, feed)[0]):
            break
    else:
        small.unlink()
        if not agree(expected, _optimise(full, folder).run(None, feed)[0]):
            raise SetupError("This model gives other results in ONNX Runtime; choose another one.")
    quantised = small.exists()
    full.unlink()
    small.unlink(missing_ok=True)
    return quantised


def _optimise(graph: Path, folder: Path) -> onnxruntime.InferenceSession:
    """Save the graph optimised, with its weights apart, so that a start only has to map them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "model.onnx")
    apart = "session.optimized_model_external_initializers"
    options.add_session_config_entry(f"{apart}_file_name", "weights.bin")
    options.add_session_config_entry(f"{apart}_min_size_in_bytes", "4096")
    onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
    return open_session(folder / "model.onnx", threads=1)


def _is_positional(node: onnx.NodeProto) -> bool:
    return node.op_type == "Gather" and "word_embeddings" not in node.name


def export_embedder(name: str, folder: Path, step: Callable[[str], None]) -> tuple[Manifest, Any]:
    model = sources.load_embedder(name)
    prompt = model.prompts.get(model.default_prompt_name, "")
    texts = [prompt + text for pair in _PROBES for text in pair]
    batch = model.tokenizer(texts, padding=True, return_tensors="pt")
    inputs = {key: batch[key] for key in ("input_ids", "attention_mask")}
    with torch.no_grad():
        vectors = _Embedding(model)(**inputs)
    pooling = [str(module) for module in list(model)[1:]]
    manifest = Manifest(
        name=name,
        identity=digest(sources.weights_identity(model), prompt, pooling),
        window=model.max_seq_length,
        pad_id=model.tokenizer.pad_token_id,
        width=vectors.shape[1],
        prompt=prompt,
    )

    def agree(expected: Floats, actual: Floats) -> bool:
        return bool((expected * actual).sum(axis=1).min() >= _MIN_COSINE)

    quantised = _write_onnx(_Embedding(model), inputs, folder, agree, step)
    return replace(manifest, quantised=quantised), model.tokenizer


def export_judge(
    name: str, folder: Path, adapter: Path | None, step: Callable[[str], None]
) -> tuple[Manifest, Any]:
    model, tokenizer = sources.load_judge(name)
    label = sources.same_answer_label(model)
    identity = sources.weights_identity(model)
    adapted = adapter is not None and sources.merge_adapter(model, identity, adapter)
    if adapter is not None and adapted:
        identity = digest(identity, hashlib.sha256(adapter.read_bytes()).hexdigest())
    elif adapter not in (None, SHIPPED_ADAPTER):
        raise SetupError(f"models.adapter: {adapter} was fitted to another model than {name}.")

    window = min(sources.JUDGE_WINDOW, tokenizer.model_max_length)
    first, second = zip(*_PROBES, strict=True)
    batch = tokenizer(list(first), list(second), padding=True, return_tensors="pt")
    inputs = {key: batch[key] for key in ("input_ids", "attention_mask")}
    module: nn.Module = _Logits(model)
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = batch["token_type_ids"]
    elif deberta.is_supported(model):
        module = short = deberta.ShortDeberta(model, window)
        short.fold()

    def agree(expected: Floats, actual: Floats) -> bool:
        drift = np.abs(probabilities(expected, label) - probabilities(actual, label))
        return bool(drift.mean() <= _MAX_MEAN_DRIFT)

    manifest = Manifest(
        name=name,
        identity=identity,
        window=window,
        pad_id=tokenizer.pad_token_id,
        width=model.config.num_labels,
        label=label,
        adapted=adapted,
        quantised=_write_onnx(module, inputs, folder, agree, step),
    )
    return manifest, tokenizer


def main(role: str, name: str, target: str, adapter: str | None = None) -> None:
    # The tracer and the quantiser warn at length about things that the probes check anyway.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder = Path(target)
    layout = "{desc} {bar:20} {n}/{total} [{elapsed}]"
    with tqdm(total=3, desc=f"{role}: loading", bar_format=layout) as progress:

        def step(doing: str) -> None:
            progress.update()
            progress.set_description_str(f"{role}: {doing}")

        try:
            if role == "embedder":
                manifest, tokenizer = export_embedder(name, folder, step)
            else:
                path = Path(adapter) if adapter else None
                manifest, tokenizer = export_judge(name, folder, path, step)
        except SetupError as error:
            (folder / "error.txt").write_text(str(error), encoding="utf-8")
            return
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        manifest = replace(manifest, unknown_id=tokenizer.unk_token_id)
        (folder / "manifest.json").write_text(json.dumps(asdict(manifest)), encoding="utf-8")
        step("ready")


if __name__ == "__main__":
    main(*sys.argv[1:])
