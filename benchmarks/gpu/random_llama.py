"""Writes a Llama with a billion random BF16 weights, for the tokenizer that is already in the folder.

python random_llama.py FOLDER
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

WIDTH, INNER_WIDTH, LAYERS, HEADS, KV_HEADS, VOCABULARY = 2048, 8192, 16, 16, 4, 49152
KV_WIDTH = WIDTH // HEADS * KV_HEADS
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "hidden_act": "silu",
    "hidden_size": WIDTH,
    "intermediate_size": INNER_WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 32768,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LAYER_SHAPES = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KV_WIDTH, WIDTH),
    "self_attn.v_proj": (KV_WIDTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (INNER_WIDTH, WIDTH),
    "mlp.up_proj": (INNER_WIDTH, WIDTH),
    "mlp.down_proj": (WIDTH, INNER_WIDTH),
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
}


def weight(shape: tuple[int, ...]) -> torch.Tensor:
    is_norm = len(shape) == 1
    values = torch.ones(shape) if is_norm else torch.randn(shape, device="cuda") * 0.02
    return values.bfloat16().cpu()


def main(folder: Path) -> None:
    shapes = {
        "model.embed_tokens": (VOCABULARY, WIDTH),
        "lm_head": (VOCABULARY, WIDTH),
        "model.norm": (WIDTH,),
    }
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in LAYER_SHAPES.items()}
    torch.manual_seed(0)
    tensors = {f"{name}.weight": weight(shape) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
