"""What a model's config.json, or its GGUF metadata, states about it."""

import json
import re
from typing import Any

Json = dict[str, Any]

_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_ROUTED = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_PER_TOKEN = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_topk",
    "moe_top_k",
    "moe_k",
)
_SHARED = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_DRAFT_LAYERS = ("num_nextn_predict_layers", "num_mtp_modules", "num_mtp_layers", "mtp_num_hidden_layers")
_MENTIONS_EXPERTS = re.compile(r"expert|(?<![a-z])moe(?![a-z])")
_GGUF_KEYS = {
    "general.architecture": "model_type",
    "context_length": "max_position_embeddings",
    "nextn_predict_layers": "num_nextn_predict_layers",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_shared_count": "n_shared_experts",
    "experts_per_group": "experts_per_group",
}
"""For each key of GGUF's metadata, the key of config.json that says the same."""


class ModelConfig:
    """Reads config.json. None means that it does not say.

    In a multimodal model, the language model's section takes priority over the rest.
    """

    def __init__(self, config: Json) -> None:
        text: Json = next((config[name] for name in _TEXT_SECTIONS if isinstance(config.get(name), dict)), {})
        settings = config | {name: value for name, value in text.items() if value is not None}
        architectures = config.get("architectures")
        architecture = architectures[0] if isinstance(architectures, list) and architectures else None
        self.architecture = _text(architecture) or _text(config.get("model_type"))
        self.context_tokens = _integer(settings, *_CONTEXT) or None
        self.tied_embeddings = settings.get("tie_word_embeddings") is True

        # The layers for multi-token prediction are not among `layers`.
        self.layers = _integer(settings, "num_hidden_layers", "n_layer", "num_layers")
        self.has_draft_layers = bool(_integer(settings, *_DRAFT_LAYERS))
        has_experts = _mentions_experts(settings)
        if settings.get("model_type") == "nemotron_h" and (kinds := settings.get("layers_block_type")):
            # Its config has the keys of experts even if no layer has any.
            self.layers, has_experts = len(kinds), "moe" in kinds
        self.is_dense = self.layers is not None and not has_experts
        self.routed_experts = _integer(settings, *_ROUTED)
        self.experts_per_token = _integer(settings, *_PER_TOKEN)
        self.shared_experts = _integer(settings, *_SHARED)
        # With experts that are empty or shared by a group, tokens differ in how many parameters they use.
        self.has_uneven_experts = bool(settings.get("zero_expert_num")) or "experts_per_group" in settings

        quantization = _section(settings, "quantization_config") or _section(settings, "compression_config")
        self.quantization = _quantization_name(quantization)
        self.integer_bits = _integer_bits(quantization)
        self.mentions_fp4 = "fp4" in json.dumps([quantization, settings.get("expert_dtype")]).lower()


def as_config_json(metadata: Json) -> Json:
    """Say what a GGUF file's metadata states, with the keys of config.json."""
    prefix = f"{metadata.get('general.architecture')}."
    stated = {name.removeprefix(prefix): value for name, value in metadata.items()}
    config = {name: stated[key] for key, name in _GGUF_KEYS.items() if key in stated}
    if (blocks := _integer(stated, "block_count")) is not None:
        config["num_hidden_layers"] = blocks - (_integer(stated, "nextn_predict_layers") or 0)
    config["quantization_config"] = {"format": _gguf_file_type(_integer(stated, "general.file_type"))}
    return config


def _gguf_file_type(number: int | None) -> str | None:
    from gguf import LlamaFileType  # imports numpy, which most starts do not need

    names = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
    name = None if number is None else names.get(number)
    return None if name in ("F32", "F16", "BF16", "") else name


def _mentions_experts(settings: Json) -> bool:
    stated = [*settings.items(), *_section(settings, "ffn_config").items()]
    return any(value and _MENTIONS_EXPERTS.search(name) for name, value in stated)


def _quantization_name(quantization: Json) -> str | None:
    """The config's own words, such as "compressed-tensors, nvfp4-pack-quantized"."""
    keys = ("quant_method", "quant_algo", "format", "moe_quant_algo")
    return ", ".join(word for key in keys if (word := _text(quantization.get(key)))) or None


def _integer_bits(quantization: Json) -> int | None:
    """The width of quantised integer weights, if all layers have the same."""
    # GPTQModel and AutoRound can give single layers another width.
    overrides = [_section(quantization, "dynamic"), _section(quantization, "extra_config")]
    rules = [rule for section in overrides for rule in section.values() if isinstance(rule, dict)]
    widths = {_integer(rule, "bits", "w_bit") for rule in [quantization, *rules]}
    groups = _section(quantization, "config_groups")
    for name in groups:
        weights = _section(_section(groups, name), "weights")
        if weights.get("type") == "int":
            widths.add(_integer(weights, "num_bits"))
    if quantization.get("load_in_8bit"):
        widths.add(8)
    packed = {width for width in widths if width and width < 16}
    return packed.pop() if len(packed) == 1 else None


def _section(settings: Json, name: str) -> Json:
    section = settings.get(name)
    return section if isinstance(section, dict) else {}


def _integer(settings: Json, *names: str) -> int | None:
    """The first of these keys that holds a whole number that is not negative."""
    values = (settings.get(name) for name in names)
    return next((value for value in values if type(value) is int and value >= 0), None)


def _text(value: object) -> str | None:
    return value[:200] if isinstance(value, str) and value.isprintable() and value else None
