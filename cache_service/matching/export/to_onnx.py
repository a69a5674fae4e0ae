"""Exports one model to ONNX and quantises it. `prepared.py` runs this as a child process."""

import hashlib
import json
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from tqdm import tqdm

from cache_service.core.errors import SetupError
from cache_service.core.question import digest
from cache_service.matching.export import deberta, sources
from cache_service.matching.models.encoders import Floats, probabilities
from cache_service.matching.models.prepared import SHIPPED_ADAPTER, Device, Manifest
from cache_service.matching.models.runtime import open_session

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

Inputs = dict[str, Tensor]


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


def _scale_rows(module: nn.Module) -> None:
    """The outliers reach the layers that narrow: the feed-forward outputs."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and layer.in_features > layer.out_features:
            module.set_submodule(name, _RowScaled(layer))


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
    probes: Sequence[Inputs],
    folder: Path,
    device: Device,
    agree: Callable[[Floats, Floats], bool],
    step: Callable[[str], None],
) -> bool:
    """Write the smallest graph that agrees with the module. Returns whether it is quantised."""
    full, small = folder / "full.onnx", folder / "int8.onnx"
    step("exporting")
    with torch.no_grad():
        expected = torch.cat([module.eval()(*probe.values()) for probe in probes]).numpy()
        if device == "cpu":
            _scale_rows(module)
        torch.onnx.export(
            module,
            tuple(probes[0].values()),
            full,
            input_names=list(probes[0]),
            output_names=["output"],
            # The probes differ in length, which shows up any size that was frozen in.
            dynamic_axes={name: {1: "tokens"} for name in probes[0]},
            opset_version=17,
            dynamo=False,
        )

    def agrees(graph: Path) -> bool:
        session = _optimise(graph, folder, device)
        names = [tensor.name for tensor in session.get_inputs()]
        feeds = [{name: probe[name].numpy() for name in names} for probe in probes]
        return agree(expected, np.vstack([session.run(None, feed)[0] for feed in feeds]))

    nodes = onnx.load(full, load_external_data=False).graph.node
    step("quantising")
    # A reduced range avoids the overflow that CPUs without VNNI suffer. CUDA has no kernels for
    # these int8 operators, and would hand each of them back to the CPU.
    for reduce_range in (False, True) if device == "cpu" else ():
        quantize_dynamic(
            full,
            small,
            op_types_to_quantize=["MatMul", "Gather"],
            per_channel=True,
            reduce_range=reduce_range,
            nodes_to_exclude=[node.name for node in nodes if _is_positional(node)],
        )
        if agrees(small):
            break
    else:
        small.unlink(missing_ok=True)
        if not agrees(full):
            raise SetupError("This model gives other results in ONNX Runtime; choose another one.")
    quantised = small.exists()
    full.unlink()
    small.unlink(missing_ok=True)
    return quantised


def _optimise(graph: Path, folder: Path, device: Device) -> onnxruntime.InferenceSession:
    """Save the graph optimised, with its weights apart, so that a start only has to map them."""
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    # Past the basic level a graph holds operators that were chosen for the CPU.
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if device == "cpu" else levels.ORT_ENABLE_BASIC
    )
    options.optimized_model_filepath = str(folder / "model.onnx")
    apart = "session.optimized_model_external_initializers"
    options.add_session_config_entry(f"{apart}_file_name", "weights.bin")
    options.add_session_config_entry(f"{apart}_min_size_in_bytes", "4096")
    onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
    return open_session(folder / "model.onnx", device)


def _is_positional(node: onnx.NodeProto) -> bool:
    return node.op_type == "Gather" and "word_embeddings" not in node.name


def export_embedder(
    name: str, folder: Path, device: Device, step: Callable[[str], None]
) -> tuple[Manifest, Any]:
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

    quantised = _write_onnx(_Embedding(model), inputs, folder, device, agree, step)
    return replace(manifest, quantised=quantised), model.tokenizer


def export_judge(
    name: str, folder: Path, device: Device, adapter: Path | None, step: Callable[[str], None]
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
    module: nn.Module = _Logits(model)
    names: Sequence[str] = _INPUTS
    if getattr(model.config, "type_vocab_size", 0) > 1:
        names = (*_INPUTS, "token_type_ids")
    elif deberta.is_supported(model):
        module = short = deberta.ShortDeberta(model, window)
        short.fold()
    batches = [tokenizer(*pair, return_tensors="pt") for pair in _PROBES]
    inputs = [{key: batch[key] for key in names} for batch in batches]

    def agree(expected: Floats, actual: Floats) -> bool:
        drift = np.abs(probabilities(expected, label) - probabilities(actual, label))
        return bool(drift.mean() <= _MAX_MEAN_DRIFT)

    manifest = Manifest(
        name=name,
        identity=identity,
        window=window,
        width=model.config.num_labels,
        label=label,
        adapted=adapted,
        quantised=_write_onnx(module, inputs, folder, device, agree, step),
    )
    return manifest, tokenizer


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
        (folder / "manifest.json").write_text(json.dumps(asdict(manifest)), encoding="utf-8")
        step("ready")


if __name__ == "__main__":
    main(*sys.argv[1:])
