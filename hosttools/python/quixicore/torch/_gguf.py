"""A GGUF model's settings and tensor names, as transformers has them."""

import json
import re
from typing import Any

from .._checkpoint import Checkpoint
from .._errors import Error

_MODEL_TYPES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen2moe": "qwen2_moe",
    "qwen3moe": "qwen3_moe",
}
_OUTER_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    **{f"ffn_{part}_shexp": f"mlp.shared_expert.{part}_proj" for part in ("gate", "up", "down")},
    **{f"ffn_{part}_exps": f"mlp.experts.{part}_proj" for part in ("gate", "up", "down")},
}
ROPE_DIVISORS = "rope_freqs.weight"
_REQUIRED = object()


class GgufModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.architecture = checkpoint.metadata["general.architecture"]
        if self.architecture not in _MODEL_TYPES:
            raise Error(
                f"the architecture {self.architecture!r} is not supported; only {', '.join(_MODEL_TYPES)} are"
            )
        self.heads = self.setting("attention.head_count")
        self.kv_heads = self.setting("attention.head_count_kv", self.heads)
        self.head_size = self.setting("attention.key_length", self.setting("embedding_length") // self.heads)

    def setting(self, name: str, default: Any = _REQUIRED) -> Any:
        key = name if name.startswith("tokenizer.") else f"{self.architecture}.{name}"
        value = self.checkpoint.metadata.get(key, default)
        if value is _REQUIRED:
            raise Error(f"the model has no key {key}")
        # A safetensors file that was made from a GGUF one keeps its numbers as text.
        return json.loads(value) if isinstance(value, str) and value[:1].isdigit() else value

    def _rope(self) -> dict[str, Any]:
        if self.setting("rope.dimension_count", self.head_size) != self.head_size:
            raise Error("a RoPE that turns only part of each head is not supported")
        rope = {"rope_type": "default", "rope_theta": self.setting("rope.freq_base", 10000.0)}
        kind = self.setting("rope.scaling.type", "none")
        if kind not in ("none", "linear", "yarn"):
            raise Error(f"the RoPE scaling {kind!r} is not supported; only linear and yarn are")
        if kind != "none":
            rope |= {"rope_type": kind, "factor": self.setting("rope.scaling.factor")}
        if kind == "yarn":
            rope["original_max_position_embeddings"] = self.setting("rope.scaling.original_context_length")
        return rope

    def config(self) -> dict[str, Any]:
        config = {
            "model_type": _MODEL_TYPES[self.architecture],
            "vocab_size": self.checkpoint.shape_of("token_embd.weight")[0],
            "hidden_size": self.setting("embedding_length"),
            "intermediate_size": self.setting("feed_forward_length"),
            "num_hidden_layers": self.setting("block_count"),
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "max_position_embeddings": self.setting("context_length"),
            "rms_norm_eps": self.setting("attention.layer_norm_rms_epsilon"),
            "rope_parameters": self._rope(),
            "attention_bias": "blk.0.attn_output.bias" in self.checkpoint,
            "tie_word_embeddings": "output.weight" not in self.checkpoint,
            "bos_token_id": self.setting("tokenizer.ggml.bos_token_id", None),
            "eos_token_id": self.setting("tokenizer.ggml.eos_token_id", None),
        }
        if not (experts := self.setting("expert_count", 0)):
            return config
        config["num_experts_per_tok"] = self.setting("expert_used_count")
        if self.architecture == "llama":
            return config | {"model_type": "mixtral", "num_local_experts": experts}
        config |= {
            "num_experts": experts,
            "moe_intermediate_size": self.checkpoint.shape_of("blk.0.ffn_down_exps.weight")[-1],
            "norm_topk_prob": self.architecture == "qwen3moe",
        }
        if self.architecture == "qwen2moe":
            config["shared_expert_intermediate_size"] = self.checkpoint.shape_of(
                "blk.0.ffn_down_shexp.weight"
            )[-1]
        return config

    @staticmethod
    def name_in_transformers(name: str) -> str:
        stem, _, kind = name.rpartition(".")
        if (layer := re.fullmatch(r"blk\.(\d+)\.(\w+)", stem)) and layer[2] in _LAYER_NAMES:
            return f"model.layers.{layer[1]}.{_LAYER_NAMES[layer[2]]}.{kind}"
        if stem not in _OUTER_NAMES:
            raise Error(f"the GGUF tensor {name} has no counterpart in transformers")
        return f"{_OUTER_NAMES[stem]}.{kind}"

    def row_order(self, name: str) -> list[int] | None:
        """Undoes llama.cpp's interleaving of each head's halves. K has its own count of heads."""
        part = re.fullmatch(r"blk\.\d+\.attn_([qk])\.(weight|bias)", name)
        if part is None or self.architecture != "llama":
            return None
        size, heads = self.head_size, self.heads if part[1] == "q" else self.kv_heads
        return [head * size + row for head in range(heads) for half in (0, 1) for row in range(half, size, 2)]
