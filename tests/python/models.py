"""Small seeded transformers models, and their GGUF files as llama.cpp's converter lays them out."""

import json

import gguf
import numpy as np
import torch
import transformers

ARCHITECTURES = {
    "llama": "llama",
    "mixtral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen2_moe": "qwen2moe",
    "qwen3_moe": "qwen3moe",
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
DELTA_NET = {"head_dim": 64, "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
DELTA_NET |= {"linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
EXTRAS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3": {"head_dim": 96},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 160},
    "qwen3_moe": EXPERTS | {"head_dim": 64, "norm_topk_prob": True},
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 160},
    "gemma3_text": {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 8, "num_hidden_layers": 6},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 64},
}


def seeded(model_type, **changes):
    torch.manual_seed(2)
    sizes = {
        "vocab_size": 300,
        "hidden_size": 256,
        "intermediate_size": 352,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "initializer_range": 0.06,  # Sharp enough for a wrong RoPE or expert to show.
    }
    config = transformers.AutoConfig.for_model(model_type, **(sizes | EXTRAS.get(model_type, {}) | changes))
    model = (
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        .eval()
        .requires_grad_(False)
    )
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or name.endswith("bias"):
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def clearly_routed_ids(model, *shape):
    """Where two experts nearly tie, rounding to f16 would decide. Such tokens are drawn again."""
    ids, k = torch.randint(300, shape), getattr(model.config, "num_experts_per_tok", None)
    while k is not None:
        best = torch.stack(model(ids, output_router_logits=True).router_logits).topk(k + 1).values
        unclear = ((best[..., -2] - best[..., -1]).amin(0).flatten() < 0.01).nonzero()
        if len(unclear) == 0:
            break
        ids.view(-1)[unclear[0]] = torch.randint(300, (1,))
    return ids


def head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def gguf_views(model):
    """Each GGUF name with a view of the model's parameter, and the order in which GGUF has its rows."""
    config = model.config
    architecture = next(
        key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == ARCHITECTURES[config.model_type]
    )
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        parts = {name: parameter.data}
        if name.endswith("gate_up_proj"):
            halves = zip(("gate", "up"), parameter.data.chunk(2, 1), strict=True)
            parts = {name.replace("gate_up_proj", f"{part}_proj.weight"): half for part, half in halves}
        elif name.endswith("experts.down_proj"):
            parts = {f"{name}.weight": parameter.data}
        for own, view in parts.items():
            order = torch.arange(len(view))
            if architecture == gguf.MODEL_ARCH.LLAMA and (".q_proj" in own or ".k_proj" in own):
                order = order.view(-1, 2, head_size(config) // 2).mT.flatten()
            yield names.get_name(own, try_suffixes=(".weight", ".bias")), view, order


def add_settings(writer, model):
    config, rope = model.config, model.config.rope_parameters
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if hasattr(config, "num_experts_per_tok"):
        writer.add_expert_count(len(model.model.layers[0].mlp.experts.down_proj))
        writer.add_expert_used_count(config.num_experts_per_tok)
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", 0))
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** (-torch.arange(0, head_size(config), 2) / head_size(config))
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())


def add_smollm_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def write_gguf(model, path, edit=None, **options):
    """In f16. `edit` may change the writer before it writes."""
    writer = gguf.GGUFWriter(path, ARCHITECTURES[model.config.model_type], **options)
    add_settings(writer, model)
    for name, view, order in gguf_views(model):
        dense = view[order].squeeze(0) if "inp_shexp" in name else view[order]
        writer.add_tensor(
            name, dense.to(torch.float32 if dense.dim() == 1 or "gate_inp" in name else torch.float16).numpy()
        )
    if edit is not None:
        edit(writer)
    finish(writer)
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def decoded_tensors(path):
    """By the gguf package, which shares no code with ours."""
    return {
        tensor.name: torch.from_numpy(np.array(gguf.dequantize(tensor.data, tensor.tensor_type)))
        for tensor in gguf.GGUFReader(path).tensors
    }


def adopt_weights(model, tensors):
    for name, view, order in gguf_views(model):
        view[order] = tensors[name].reshape(view.shape)
    return model
