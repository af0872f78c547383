"""A tiny seeded model of any type that transformers has, made by shrinking its default config."""

import copy
import dataclasses
import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY, LAYERS = 160, 4
KINDS = {
    "causal": (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, transformers.AutoModelForCausalLM),
    "seq2seq": (
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        transformers.AutoModelForSeq2SeqLM,
    ),
}
# The first pattern that matches a setting's whole name gives its value.
SIZES = {
    r"(src_|tgt_|decoder_|text_|unpadded_|t2u_)?vocab_size(_per_layer_input)?|n_words": VOCABULARY,
    r"hidden_size|d_model|n_embd|dim|emb_dim|embed_dim|embedding_size|word_embed_proj_dim|d_embed|lru_width"
    r"|attention_hidden_size|embedding_dim|input_embedding_size|output_embedding_size": 64,
    r"hidden_size_per_layer_input|.*lora_rank|moe_latent_size": 32,
    r".*intermediate_size.*|.*ffn_dim|d_ff|dff|d_inner|n_inner": 96,
    r".*ffn_hidden_size|feed_forward_size|block_ff_dim": 96,
    r"(num_|n_)?(encoder_|decoder_)?(attention_|key_value_|kv_|global_key_value_|query_)?heads?|multi_query_group_num"
    r"|linear_num_.*_heads|index_n_heads|swa_num_.*_heads": 2,
    r"head_dim|d_kv|d_head|dim_head|kv_channels|v_head_dim|global_head_dim|attention_head_(size|dim)|index_head_dim"
    r"|linear_.*head_dim|qk_head_dim|swa_.*head_dim": 32,
    r"qk_(rope|nope)_head_dim|rotary_dim": 16,
    r"(num_|n_)(hidden_|encoder_|decoder_)?layers?|(encoder|decoder)_layers|num_blocks|depth": LAYERS,
    r"(num_|n_)(local_|routed_)?experts|moe_num_experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts|moe_top_k": 2,
    r"n_group|topk_group|first_k_dense_replace|n_shared_experts|num_dense_layers|n_groups": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"mamba_n_heads|mamba_num_heads": 4,
    r"mamba_d_head|mamba_head_dim": 32,
    r"mamba_d_ssm": 128,
    r"(mamba_)?(d_state|state_size|ssm_state_size|chunk_size)": 16,
    r"pad_token_id|pad_index": 0,
    r"bos_token_id|decoder_start_token_id": 1,
    r"eos_token_id|forced_eos_token_id": 2,
}
# What the patterns do not get right.
_BERT = {"model_type": "bert", "vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96}
_BERT |= {"num_hidden_layers": 2, "num_attention_heads": 2}
_GEMMA4 = {"global_head_dim": 32, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 96}
_ROPE = {"rope_type": "default", "rope_theta": 1e4}
CHANGES = {
    "blt": {"encoder_hash_byte_group_vocab": 50},
    "blt_local_encoder": {"hidden_size_global": 64},
    "blt_local_decoder": {"hidden_size_global": 64},
    "codegen": {"n_head": 4},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE | {"mrope_section": [6, 6, 4]}}},
    "dbrx": {
        "attn_config": {"kv_n_heads": 1, "clip_qkv": 8.0, "rope_theta": 1e4},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 96},
    },
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1},
    "encoder-decoder": {
        "encoder": _BERT,
        "decoder": _BERT | {"is_decoder": True, "add_cross_attention": True},
    },
    "gemma4_text": _GEMMA4 | {"enable_moe_block": True},
    "gemma4_unified_text": {"global_head_dim": 32},
    **{kind: {"add_cross_attention": True} for kind in ("decision_transformer", "gpt2", "imagegpt")},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granite_speech_encoder": {"hidden_dim": 64, "dim_head": 32},
    "granite_speech_plus_encoder": {"hidden_dim": 64, "dim_head": 32},
    "hunyuan_v1_dense": {"head_dim": 32},
    "hunyuan_v1_moe": {"head_dim": 32},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 16},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_attention_heads": 4, "head_dim": 48},
    "ministral": {"head_dim": 32},
    "musicgen_decoder": {"num_codebooks": 2},
    "musicgen_melody_decoder": {"num_codebooks": 2},
    "nemotron": {"num_key_value_heads": 2},
    "qwen4_exp_text": {
        "hc_lowrank": 32,
        "ngram_vocab_size_base": 100,
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
    }
    | {"indexer_head_dim": 32, "indexer_budget": 8, "indexer_compress_ratio": 2},
    "reformer": {"is_decoder": True, "axial_pos_embds_dim": [32, 32], "hash_seed": 0},
    "vibevoice_acoustic_tokenizer_encoder": {"num_filters": 2, "depths": [1] * 7},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "layers_block_type": ["mamba", "hybrid"] * 2,
        "attention_hidden_size": 128,
        "attention_head_dim": 64,
    },
    "zaya": {"num_experts_per_tok": 1},
}
# The causal model of these is one part.
PARTS = {"musicgen": "musicgen_decoder", "musicgen_melody": "musicgen_melody_decoder"}


def _defaults(config):
    own = vars(config)
    return {each.name: own.get(each.name, each.default) for each in dataclasses.fields(config) if each.init}


def shrunk(config):
    """The arguments that make a small one like it."""
    layers = getattr(config, "num_hidden_layers", None)
    changes = {}
    for name, value in _defaults(config).items():
        size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, name)), None)
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = shrunk(value) | ({"model_type": value.model_type} if value.model_type else {})
        elif size is not None and type(value) is int:
            changes[name] = size if name.endswith(("_id", "_index")) or value > 0 else value
        elif size is not None and isinstance(value, list) and not name.endswith("_id"):
            changes[name] = [size] * (LAYERS if len(value) == layers else len(value))
        elif size is not None and value is not None:
            changes[name] = size
        elif isinstance(value, list | tuple) and len(value) == layers and layers > LAYERS:
            # Each kind of layer should be among them.
            kinds = [each for place, each in enumerate(value) if each not in value[:place]]
            changes[name] = [*(kinds * LAYERS)[: LAYERS - 1], value[-1]]
        elif re.fullmatch(r".*token_(id|index)", name) and type(value) is int and value >= VOCABULARY:
            changes[name] = VOCABULARY - 1 - len(changes) % 40
    if config.model_type.endswith("_assistant"):
        text = transformers.CONFIG_MAPPING[config.model_type.replace("assistant", "text")]
        own = {"model_type": text.model_type, "num_kv_shared_layers": LAYERS, "num_global_key_value_heads": 2}
        if "hidden_size_per_layer_input" in _defaults(text()):
            own |= {
                "hidden_size_per_layer_input": 0,
                "vocab_size_per_layer_input": 0,
                "enable_moe_block": False,
            }
        changes |= {"text_config": shrunk(text()) | own, "backbone_hidden_size": 64}
    return changes | copy.deepcopy(CHANGES.get(config.model_type, {}))


def tiny_config(model_type):
    config_class = transformers.CONFIG_MAPPING[PARTS.get(model_type, model_type)]
    try:
        usual = config_class()
    except (TypeError, ValueError):  # It is made of other models, and names none.
        return config_class(**copy.deepcopy(CHANGES[model_type]))
    return config_class(**shrunk(usual))


def _build(model_type, model_class):
    if model_type in PARTS:
        model_class = getattr(transformers, KINDS["causal"][0][model_type])
        return model_class._from_config(tiny_config(model_type), dtype=torch.float32)
    return model_class.from_config(tiny_config(model_type), dtype=torch.float32)


def skeleton(model_type, model_class):
    with torch.device("meta"):
        return _build(model_type, model_class)


def tiny_model(model_type, model_class, seed=0):
    if (count := skeleton(model_type, model_class).num_parameters()) > 150e6:
        raise ValueError(f"its config does not shrink below {count} weights")
    torch.manual_seed(seed)
    model = _build(model_type, model_class).eval().requires_grad_(False)
    # Many start biases or whole layers at zero, or so small that a wrong one would not show.
    for name, parameter in model.named_parameters():
        if parameter.dim() >= 2 and not name.endswith(("A_log", "bias")) and parameter.std() < 0.1:
            parameter.normal_(0, 0.1)
        elif name.endswith("bias"):
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def logits_of(model, seed=0):
    ids = torch.randint(3, 100, (2, 12), generator=torch.Generator().manual_seed(seed)).to(model.device)
    given = {"input_ids": ids}
    if model.config.is_encoder_decoder and "decoder_input_ids" in inspect.signature(model.forward).parameters:
        given["decoder_input_ids"] = ids
    if model.config.model_type == "voxtral_realtime":
        given["input_features"] = torch.ones(2, 128, 96, device=model.device)
    if model.config.model_type.endswith("_assistant"):  # It drafts from another model's states.
        states = torch.randn(3, 2, 2, 12, 32, generator=torch.Generator().manual_seed(seed)).to(model.device)
        given = {
            "inputs_embeds": states[0].reshape(2, 12, 64).repeat(1, 1, 2),
            "shared_kv_states": dict.fromkeys(
                ("full_attention", "sliding_attention"), (states[1], states[2])
            ),
        }
    torch.manual_seed(seed)
    with torch.no_grad():
        return model(**given, use_cache=False).logits
