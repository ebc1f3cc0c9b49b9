"""Describes the model that a server is given, from its config and its tensor headers.

A tensor that no rule explains makes the count of parameters unknown.
"""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dayzero.provenance.model_config import ModelConfig, as_config_json
from dayzero.provenance.remote import WeightsHost
from dayzero.provenance.structure import Headers, gguf_models, read_headers, shards_of
from dayzero.provenance.weights import Verified
from dayzero.records.provenance import ModelFacts

_LAYER = re.compile(r"(?:^|\.)(?:layers|blk)\.(\d+)\.")
_DRAFT = re.compile(r"(?:^|\.)(?:mtp|mtp_layers?|mtp_block|nextn)\.")
_ENCODER = re.compile(r"vis(?:ion|ual)|audio|encoder")
_NUMBERED_EXPERT = re.compile(r"\.experts\.(\d+)\.")
_ONE_SHARED_EXPERT = re.compile(r"\.shared?_(?:expert|mlp)\.")
_OTHER_FEED_FORWARD = re.compile(r"shared|shexp|residual_mlp|\.mlp\.down_proj\.|\.ffn_down\.")
_TOKEN_TABLE = re.compile(r"(?:^|\.)(?:embed_tokens|embed|token_embd|wte|\w*embeddings)\.")
_HEAD = re.compile(r"(?:^|\.)lm_head\.|^(?:output|head)\.")
_FLOATS = ("F64", "F32", "F16", "BF16")
_INTEGERS = ("I8", "U8", "I16", "U16", "I32", "U32")
"""One element of these may hold several parameters. All other types have one parameter in each."""
_NO_PARAMETER_TYPES = ("BOOL", "I64", "U64", "F8_E8M0")
_BUFFER = re.compile(
    r"(inv_freq|position_ids|masked_bias|running_mean|running_var|\.(q|k|v|kv|prob)_(scale|zero_point))$"
    r"|^rope_(freqs|factors)"
)
_QUANTIZATION_DATA = re.compile(r"scale|zero|offset|g_idx|weight_shape|^SCB$|weight_format|quant_bias")
_FUSED_EXPERTS = re.compile(
    r"\.experts\.|\.ffn_(?:gate|up|down|gate_up)_exps\.|moe\.(?:(?:input|output)_linear|(?:gate|up|down)_proj)\."
)
_SCALE_NAMES = ("weight_scale", "weight_scale_inv", "scale")


class _UnknownPacking(Exception):
    """Nothing says how many parameters a tensor holds."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Sequence[int]
    dtype: str
    elements: int
    """Among the weights, packed parameters are counted one by one, and `dtype` names their packing."""
    element_bytes: float

    @property
    def is_routed(self) -> bool:
        return _FUSED_EXPERTS.search(self.name) is not None


def read_model_facts(model: Verified, named_paths: Sequence[str], host: WeightsHost) -> ModelFacts:
    """Describe the model. An error is not raised, but stored in `why_unknown`.

    `named_paths` are the paths inside the model's folder that the command names.
    """
    try:
        names = [file.path for file in model.record.derived or model.record.files]
        folder = model.path.parent if model.record.derived else model.folder
        weight_files, config_file = served_files(names, named_paths, model.path != model.folder)
        headers = host.call(read_headers, str(folder), weight_files, config_file)
        facts = describe(headers, is_gguf=any(name.endswith(".gguf") for name in weight_files))
        # A value that cannot be stored must fail here, and not when the start's record is written.
        return ModelFacts.model_validate_json(facts.model_dump_json(warnings=False))
    except Exception as error:  # the description is optional, so it must never fail a start
        # The error's own text may hold a local path, and this text is published.
        return ModelFacts(why_unknown=f"its headers could not be read ({type(error).__name__})")


def served_files(
    names: Sequence[str], named_paths: Sequence[str], is_one_file: bool = False
) -> tuple[list[str], str | None]:
    """Choose one copy of the weights, and its config. No weights if it is unclear which copy is served."""
    ggufs = gguf_models(names)
    named_ggufs = [name for name in ggufs if name in named_paths]
    if named_ggufs or (ggufs and (is_one_file or not any(name.endswith(".safetensors") for name in names))):
        candidates = named_ggufs or ggufs
        return (shards_of(candidates[0]) if len(candidates) == 1 else []), None
    folders = [path for path in named_paths if f"{path}/config.json" in names]
    if len(folders) > 1 or (folders and "config.json" in names):
        return [], None
    folder = folders[0] if folders else ""
    files = [name for name in names if name.endswith(".safetensors") and posixpath.dirname(name) == folder]
    # Mistral ships its weights twice, under different tensor names.
    files = [name for name in files if "consolidated" not in posixpath.basename(name)] or files
    config = posixpath.join(folder, "config.json")
    return files, config if config in names else None


def describe(headers: Headers, *, is_gguf: bool) -> ModelFacts:
    config = ModelConfig(as_config_json(headers["config"]) if is_gguf else headers["config"])
    tensors = [_tensor(name, dtype, shape, is_gguf) for name, dtype, shape in headers["tensors"]]
    is_dense = config.is_dense and not any(tensor.is_routed for tensor in tensors)
    stated = ModelFacts(
        architecture=config.architecture,
        layers=config.layers,
        context_tokens=config.context_tokens,
        routed_experts=0 if is_dense else config.routed_experts or None,
        experts_per_token=0 if is_dense else config.experts_per_token or None,
        shared_experts=0 if is_dense else _shared_experts(tensors, config),
        quantization=config.quantization,
        weight_bytes=headers["weight_bytes"] or None,
    )
    try:
        weights = _weights_of(tensors, config)
    except _UnknownPacking as error:
        return stated.model_copy(update={"why_unknown": str(error)})

    main = [weight for weight in weights if not _is_draft(weight.name, config)] or weights
    by_type: Counter[str] = Counter()
    for weight in main:
        by_type[weight.dtype] += weight.elements
    total = by_type.total()
    counted: dict[str, object] = {
        "total_parameters": total,
        "active_parameters": total if is_dense else _active_parameters(main, config),
        "draft_parameters": sum(weight.elements for weight in weights) - total,
        "parameters_by_type": dict(by_type.most_common()),
    }
    if not any(map(_is_quantized, by_type)) and not config.quantization:
        counted["quantization"] = "none"
    if counted["active_parameters"] is None:
        counted["why_unknown"] = "the config and the tensors do not show which parameters a token uses"
    elif is_gguf or by_type.most_common(1)[0][0] != "F32":  # vLLM and SGLang load F32 as 16 bits
        counted["bytes_per_token"] = _bytes_per_token(tensors, config)
    return stated.model_copy(update=counted)


def _tensor(name: str, dtype: str, shape: list[int], is_gguf: bool) -> Tensor:
    if not is_gguf:
        bits = re.search(r"\d+", dtype)
        return Tensor(name, shape, dtype, math.prod(shape), int(bits[0]) / 8 if bits else 1)
    from gguf import GGML_QUANT_SIZES  # imports numpy, which most starts do not need

    for kind, (elements, size) in GGML_QUANT_SIZES.items():
        if str(kind.value) == dtype:
            return Tensor(name, shape, kind.name, math.prod(shape), size / elements)
    return Tensor(name, shape, dtype, math.prod(shape), math.nan)


def _weights_of(tensors: Sequence[Tensor], config: ModelConfig) -> list[Tensor]:
    """Return the tensors that hold parameters. Raises _UnknownPacking.

    Scales, buffers and the second copy of a tied embedding are left out.
    """
    if not tensors:
        raise _UnknownPacking("no one set of safetensors or GGUF files is known to be the served one")
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise _UnknownPacking("several files hold tensors of the same name")
    modules: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for tensor in tensors:
        module, _, leaf = tensor.name.rpartition(".")
        modules[module][leaf] = tensor
    weights = [weight for module in modules.values() for weight in _module_weights(module, config)]
    embeddings = [weight.shape for weight in weights if re.search(r"embed|wte", weight.name)]
    tied = embeddings if config.tied_embeddings else []
    return [
        weight for weight in weights if not (weight.name.endswith("lm_head.weight") and weight.shape in tied)
    ]


def _is_quantized(dtype: str) -> bool:
    return dtype not in _FLOATS and dtype not in _NO_PARAMETER_TYPES


def _module_weights(module: Mapping[str, Tensor], config: ModelConfig) -> list[Tensor]:
    # A "scale" is skipped only beside a quantised tensor, because some models learn one for a norm or router.
    quantized = any(_is_quantized(tensor.dtype) for tensor in module.values())
    weights = []
    for leaf, tensor in module.items():
        is_attention_mask = leaf == "bias" and len(tensor.shape) == 4
        if tensor.dtype in _NO_PARAMETER_TYPES or _BUFFER.search(tensor.name) or is_attention_mask:
            continue
        if quantized and _QUANTIZATION_DATA.search(leaf):
            continue
        if tensor.dtype in _INTEGERS:
            bits, packing = _packing(leaf, module, config)
            tensor = replace(tensor, dtype=packing, elements=tensor.elements * int(tensor.dtype[1:]) // bits)
        weights.append(tensor)
    return weights


def _packing(leaf: str, module: Mapping[str, Tensor], config: ModelConfig) -> tuple[int, str]:
    """The bits of one parameter in an integer tensor, and the name of that type."""
    tensor = module[leaf]
    # GPTQ, AWQ and compressed-tensors fill 32-bit words.
    if tensor.dtype == "I32" and leaf in ("qweight", "weight_packed") and config.integer_bits:
        return config.integer_bits, f"INT{config.integer_bits}"
    if tensor.dtype == "U8" and leaf.endswith("_blocks") and config.mentions_fp4:
        return 4, "MXFP4"
    if tensor.dtype in ("U8", "I8") and leaf in ("weight", "weight_packed"):
        scale = next((module[name] for name in _SCALE_NAMES if name in module), None)
        bytes_per_scale = tensor.elements / (scale.elements or 1) if scale else None
        # NVFP4 has an 8-bit float scale for 16 values, and MXFP4 a power of two for 32.
        if scale and scale.dtype == "F8_E4M3" and bytes_per_scale == 8:
            return 4, "NVFP4"
        if scale and scale.dtype in ("U8", "F8_E8M0") and bytes_per_scale == 16:
            return 4, "MXFP4"
        if tensor.dtype == "I8" and config.integer_bits == 8:
            return 8, "INT8"
    raise _UnknownPacking(f"the packing of {tensor.name} ({tensor.dtype}) is not known")


def _layer_number(name: str) -> int | None:
    match = _LAYER.search(name)
    return int(match[1]) if match and not _ENCODER.search(name[: match.start()]) else None


def _is_draft(name: str, config: ModelConfig) -> bool:
    """Layers for multi-token prediction have their own prefix, or are numbered after the model's last."""
    if _DRAFT.search(name):
        return True
    layer = _layer_number(name) if config.has_draft_layers else None
    return layer is not None and config.layers is not None and layer >= config.layers


def _active_parameters(weights: Sequence[Tensor], config: ModelConfig) -> int | None:
    """The total without the routed experts that a token does not use. None if tensors and config disagree."""
    experts, per_token = config.routed_experts, config.experts_per_token
    if not experts or not per_token or per_token > experts or config.has_uneven_experts:
        return None
    routed = [weight for weight in weights if weight.is_routed]
    by_expert: Counter[int] = Counter()
    for weight in routed:
        if match := _NUMBERED_EXPERT.search(weight.name):
            by_expert[int(match[1])] += weight.elements
        elif list(weight.shape[:1]) != [experts]:
            return None
    if not routed or (by_expert and (len(by_expert) != experts or len(set(by_expert.values())) > 1)):
        return None
    unused = sum(weight.elements for weight in routed) // experts * (experts - per_token)
    return sum(weight.elements for weight in weights) - unused


def _bytes_per_token(tensors: Sequence[Tensor], config: ModelConfig) -> int | None:
    """A token reads only one row of the embeddings, unless they also serve as the output layer."""
    names = [tensor.name for tensor in tensors]
    if not any(map(_TOKEN_TABLE.search, names)) or any("per_layer" in name for name in names):
        return None
    has_head, total = any(map(_HEAD.search, names)), 0.0
    for tensor in tensors:
        is_looked_up = has_head and _TOKEN_TABLE.search(tensor.name)
        if not (is_looked_up or _ENCODER.search(tensor.name) or _is_draft(tensor.name, config)):
            size = tensor.elements * tensor.element_bytes
            if tensor.is_routed and config.experts_per_token and config.routed_experts:
                size *= config.experts_per_token / config.routed_experts
            total += size
    return round(total) if total > 0 else None  # NaN if a type is not known


def _shared_experts(tensors: Sequence[Tensor], config: ModelConfig) -> int | None:
    if config.shared_experts is not None:
        return config.shared_experts
    expert_layers = {_layer_number(tensor.name) for tensor in tensors if tensor.is_routed} - {None}
    others = (tensor.name for tensor in tensors if not tensor.is_routed)
    beside = [name for name in others if _layer_number(name) in expert_layers]
    if any(map(_ONE_SHARED_EXPERT.search, beside)):
        return 1
    return 0 if expert_layers and not any(map(_OTHER_FEED_FORWARD.search, beside)) else None
