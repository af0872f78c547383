"""GGUF files of Qwen3.5, Gemma 3, gpt-oss and GPT-2, with values changed as llama.cpp's converter does."""

import gguf
import models
import torch

ARCHITECTURES = {
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gemma3_text": "gemma3",
    "gpt_oss": "gpt-oss",
    "gpt2": "gpt2",
}
MERGED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


def dealt(values, config, axis=0, start=0):
    """ggml gives value head h the key head h % keys, where transformers gives it h // (values per key)."""
    before, heads = values.movedim(axis, 0).tensor_split([start])
    heads = heads.unflatten(
        0, (config.linear_num_key_heads, config.linear_num_value_heads // config.linear_num_key_heads, -1)
    )
    return torch.cat([before, heads.transpose(0, 1).flatten(0, 2)]).movedim(0, axis)


def delta_net(name, values, config):
    keys = 2 * config.linear_num_key_heads * config.linear_key_head_dim
    if "linear_attn.norm" in name:
        return name, values
    if "out_proj" in name:
        return name, dealt(values, config, 1)
    values = -values.exp() if name.endswith("A_log") else values.squeeze(1) if "conv1d" in name else values
    return name.replace("dt_bias", "dt_proj.bias"), dealt(
        values, config, 0, keys if "qkv" in name or "conv1d" in name else 0
    )


def converted(name, values, config):
    oss = config.model_type == "gpt_oss"
    if "linear_attn" in name:
        yield delta_net(name, values, config)
    elif ".experts." in name:
        values, kind = (values, "bias") if name.endswith("bias") else (values.mT if oss else values, "weight")
        stem = name.rpartition(".")[0]
        if "down_proj" in name:
            yield f"{stem}.down_proj.{kind}", values
            return
        gate, up = (values[:, ::2], values[:, 1::2]) if oss else values.chunk(2, 1)
        yield from ((f"{stem}.gate_proj.{kind}", gate), (f"{stem}.up_proj.{kind}", up))
    elif ".c_" in name:
        yield name, values.t()
    elif name.endswith("norm.weight") and not oss:
        yield name, values + 1
    else:
        yield name + (".weight" if name.endswith("sinks") else ""), values.squeeze(0)


def add_gpt2_settings(writer, config):
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)


def add_settings(writer, config):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    sizes = {"block_count": config.num_hidden_layers, "context_length": config.max_position_embeddings}
    sizes |= {"embedding_length": config.hidden_size, "attention.key_length": config.head_dim}
    sizes |= {
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
    }
    if hasattr(config, "num_experts_per_tok"):
        sizes |= {"expert_count": 4, "expert_used_count": config.num_experts_per_tok}
    if hasattr(config, "linear_num_key_heads"):
        sizes |= {"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2, "ssm.time_step_rank": 6}
        sizes |= {
            "ssm.inner_size": 6 * 32,
            "full_attention_interval": 2,
            "rope.dimension_count": config.head_dim // 4,
        }
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    else:
        sizes["attention.sliding_window"] = config.sliding_window
    for key, size in sizes.items():
        writer.add_uint32(f"{writer.arch}.{key}", size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", 0))


def write(model, path, merged=False, edit=None):
    """Matrices in q8_0. The model takes their decoded values first, so that it stays the reference."""
    config, Q8_0 = model.config, gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(path, ARCHITECTURES[config.model_type])
    (add_gpt2_settings if config.model_type == "gpt2" else add_settings)(writer, config)
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == writer.arch)
    names, tensors = gguf.get_tensor_name_map(architecture, config.num_hidden_layers), {}
    for name, parameter in model.named_parameters():
        packs = parameter.dim() > 1 and not any(
            word in name for word in ("bias", "conv1d", "gate.weight", "router", "wpe")
        )
        if packs:
            transposed = ".c_" in name or (config.model_type == "gpt_oss" and parameter.dim() == 3)
            view = parameter.mT if transposed else parameter
            view.copy_(
                torch.from_numpy(gguf.dequantize(gguf.quantize(view.contiguous().numpy(), Q8_0), Q8_0))
            )
        for own, values in converted(name, parameter, config):
            tensors[names.get_name(own, try_suffixes=(".weight", ".bias"))] = values, packs
    for whole, parts in MERGED.items() if merged else ():
        tensors[f"blk.0.{whole}.weight"] = (
            torch.cat([tensors.pop(f"blk.0.{part}.weight")[0] for part in parts]),
            True,
        )
    for name, (values, packs) in tensors.items():
        values = values.contiguous().numpy()
        writer.add_tensor(
            name, gguf.quantize(values, Q8_0) if packs else values, raw_dtype=Q8_0 if packs else None
        )
    if edit is not None:
        edit(writer)
    models.finish(writer)
    return path
