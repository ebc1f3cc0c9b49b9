"""Converts a Llama model from safetensors to GGUF, one tensor at a time.

It refuses a model that it cannot convert correctly.
"""

import json
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from dayzero.errors import DayzeroError
from dayzero.progress import INTERVAL, Say
from dayzero.provenance.download import require_space
from dayzero.provenance.structure import read_header

Json = dict[str, Any]
# llama.cpp has each way of splitting text built in, and knows it by a name.
_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_PRE_TOKENIZERS: dict[str, tuple[list[Json], bool]] = {
    "gpt-2": ([_BYTES], False),
    "smollm": ([{"type": "Digits", "individual_digits": True}, _BYTES], False),
    "llama-bpe": (
        [
            {"type": "Split", "pattern": {"Regex": _LLAMA3_SPLIT}, "behavior": "Isolated", "invert": False},
            _BYTES | {"use_regex": False},
        ],
        True,
    ),
}
_PLAIN_LLAMA_SETTINGS = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "sliding_window": None,
    "quantization_config": None,
    "auto_map": None,
}
_FILE_TYPES = {
    "F32": gguf.LlamaFileType.ALL_F32,
    "F16": gguf.LlamaFileType.MOSTLY_F16,
    "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
}
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class _Refused(Exception):
    """Says why the model cannot be converted."""


@dataclass(frozen=True)
class _Tensor:
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def load(self) -> NDArray[np.float32]:
        raw = np.fromfile(self.file, _DTYPES[self.dtype], math.prod(self.shape), offset=self.offset)
        if self.dtype == "BF16":  # the upper half of a float32
            raw = np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
        return raw.astype(np.float32, copy=False).reshape(self.shape)

    def stored_as(self, kind: str) -> Type:
        """Choose the type as llama.cpp's tools do: norms stay F32, and Q8_0 needs rows in blocks of 32."""
        if len(self.shape) == 1:
            return Type.F32
        return Type.F16 if kind == "Q8_0" and self.shape[-1] % 32 else Type[kind]


def convert(folder: Path, names: Sequence[str], target: Path, kind: str, say: Say) -> None:
    """Convert the verified files `names` in `folder`."""
    try:
        with closing(gguf.GGUFWriter(target, "llama")) as writer:
            _write(writer, folder, names, target, kind, say)
    except (_Refused, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        reason = str(error)
        if not isinstance(error, _Refused):
            reason = f"its config or tokenizer is incomplete ({type(error).__name__}: {error})"
        raise DayzeroError(
            f"gguf: {folder.name} cannot be converted: {reason}. Name a model that is GGUF already, or "
            "convert this one with llama.cpp's convert_hf_to_gguf.py and give that file as the path"
        ) from None


def _write(
    writer: gguf.GGUFWriter, folder: Path, names: Sequence[str], target: Path, kind: str, say: Say
) -> None:
    config = _checked_config(_read_json(folder, "config.json", names))
    tokenizer = _read_json(folder, "tokenizer.json", names)
    tensors = _find_tensors(folder, names, config)
    writer.add_name(target.stem)
    writer.add_file_type(_FILE_TYPES[kind])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_settings(writer, config)
    _add_vocabulary(writer, tokenizer, folder, config["vocab_size"])

    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    total = 0
    for name, tensor in tensors.items():
        stored = tensor.stored_as(kind)
        block, block_bytes = gguf.GGML_QUANT_SIZES[stored]
        size = math.prod(tensor.shape) // block * block_bytes
        total += size
        new_name = str(name_map.get_name(name, (".weight",)))
        writer.add_tensor_info(new_name, tensor.shape, np.dtype(np.float32), size, stored)
    divisors = _rope_divisors(config)
    if divisors is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
    require_space(target.parent, total, f"converting to {target.name}")

    say(f"converting to {target.name}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    last_progress_at = time.monotonic()
    for done, (name, tensor) in enumerate(tensors.items(), 1):
        values = tensor.load()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # RoPE rotates pairs of values. transformers keeps a head's halves apart; ggml interleaves them.
            halves = values.reshape(-1, 2, config["head_dim"] // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        stored = tensor.stored_as(kind)
        if not max(values.max(), -values.min()) <= np.finfo("f4" if stored == Type.F32 else "f2").max:
            raise _Refused(f"{name} has values that {stored.name} cannot hold")
        writer.write_tensor_data(gguf.quantize(values, stored))
        if time.monotonic() - last_progress_at > INTERVAL:
            say(f"converting to {target.name}: tensor {done} of {len(tensors)}")
            last_progress_at = time.monotonic()
    if divisors is not None:
        writer.write_tensor_data(divisors)


def _find_tensors(folder: Path, names: Sequence[str], config: Json) -> dict[str, _Tensor]:
    """Find the tensors, and refuse unless they are exactly those of a plain Llama with this config."""
    found: dict[str, _Tensor] = {}
    for file in [folder / name for name in names if name.endswith(".safetensors") and "/" not in name]:
        header, start = read_header(file)
        for name, entry in header.items():
            if name in found:
                raise _Refused(f"two files hold {name}; choose one copy of the weights with include")
            offset = start + entry["data_offsets"][0]
            found[name] = _Tensor(file, offset, entry["dtype"], tuple(entry["shape"]))
    if not found:
        raise _Refused("it has no safetensors files")
    shapes = _expected_shapes(config)
    for name in found:
        # Old checkpoints store RoPE's frequencies, and a tied model may store its embedding twice.
        if name not in shapes and not name.endswith(("rotary_emb.inv_freq", "lm_head.weight")):
            raise _Refused(f"a plain Llama has no tensor {name}")
    for name, shape in shapes.items():
        if name not in found or found[name].shape != shape:
            raise _Refused(f"it has no tensor {name} of the shape {shape} that its config.json implies")
        if found[name].dtype not in _DTYPES:
            raise _Refused(f"{name} is {found[name].dtype}, not F32, F16 or BF16")
    return {name: found[name] for name in shapes}


def _expected_shapes(config: Json) -> dict[str, tuple[int, ...]]:
    width, inner, vocab_size = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = (config[f"num_{kind}_heads"] * config["head_dim"] for kind in ("attention", "key_value"))
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (vocab_size, width)}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}.weight": shape for name, shape in layer.items()}
    shapes["model.norm.weight"] = (width,)
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (vocab_size, width)
    return shapes


def _read_json(folder: Path, name: str, names: Sequence[str]) -> Json:
    if name not in names:
        raise _Refused(f"it has no {name}")
    return dict(json.loads((folder / name).read_bytes()))


def _checked_config(config: Json) -> Json:
    """Check config.json. Add transformers' defaults, and merge its two forms of RoPE settings."""
    if (architectures := config.get("architectures")) != ["LlamaForCausalLM"]:
        found = ", ".join(architectures or ["not stated"])
        raise _Refused(f"its architecture is {found}, and only LlamaForCausalLM is supported")
    for key, plain in _PLAIN_LLAMA_SETTINGS.items():
        if config.get(key) not in (plain, None):
            raise _Refused(f"its config.json sets {key}, so it is no plain Llama")
    rope = {"rope_theta": config.get("rope_theta", 10_000)}
    rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope.setdefault("rope_type", rope.get("type", "default"))
    if rope["rope_type"] not in ("default", "linear", "llama3") or rope.get("partial_rotary_factor", 1) != 1:
        raise _Refused(f"its RoPE scaling ({rope['rope_type']}) is not supported")
    heads = config["num_attention_heads"]
    return config | {
        "rope": rope,
        "num_key_value_heads": config.get("num_key_value_heads") or heads,
        "head_dim": config.get("head_dim") or config["hidden_size"] // heads,
    }


def _add_settings(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config.get("max_position_embeddings", 2048))
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope"]["rope_theta"])
    if config["rope"]["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config["rope"]["factor"])


def _rope_divisors(config: Json) -> NDArray[np.float32] | None:
    """The divisors of the RoPE frequencies for Llama 3.1, or None for another kind of scaling.

    Low frequencies are divided by `factor`, high ones are kept, and those between are interpolated.
    """
    rope, width = config["rope"], config["head_dim"]
    if rope["rope_type"] != "llama3":
        return None
    wavelengths = 2 * math.pi * float(rope["rope_theta"]) ** (np.arange(0, width, 2) / width)
    turns = rope["original_max_position_embeddings"] / wavelengths
    kept = np.clip(
        (turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"]), 0, 1
    )
    return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), np.float32)


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Json, folder: Path, size: int) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer_name(tokenizer))
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    if max(tokens) >= size:
        raise _Refused(f"its tokenizer has more than the model's {size:,} tokens")
    padded = [tokens.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(size)]
    writer.add_token_list([text for text, _ in padded])
    writer.add_token_types([kind for _, kind in padded])
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer_name(tokenizer: Json) -> str:
    model, pre_tokenizer = tokenizer["model"], tokenizer.get("pre_tokenizer") or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    ]
    if model.get("type") == "BPE" and not model.get("byte_fallback") and not tokenizer.get("normalizer"):
        for name, known in _PRE_TOKENIZERS.items():
            if known == (steps, bool(model.get("ignore_merges"))):
                return name
    raise _Refused("its tokenizer is not the byte-level BPE of Llama 3, SmolLM or GPT-2")
