"""A platform plugin with which vLLM's official wheel, whose kernels are all CUDA, runs its engine on the CPU.

It is vLLM's own CPU platform, with plain PyTorch for the few kernels that it would take from a CPU build.
"""

import torch
from vllm.platforms.cpu import CpuPlatform

_kernels = torch.library.Library("_C", "FRAGMENT")
# Layers look these up when they are made, but run their PyTorch forms.
for name in ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul", "gelu_new"):
    _kernels.define(f"{name}(Tensor(a!) out, Tensor x) -> ()")


def kernel(schema):
    def define(function):
        _kernels.impl(_kernels.define(function.__name__ + schema), function, "CompositeExplicitAutograd")

    return define


@kernel("(int[] nodes) -> ()")
def init_cpu_memory_env(nodes):
    """The tests need no NUMA policy."""


@kernel("(Tensor starts, Tensor positions, Tensor table, Tensor(a!) slots, int block) -> ()")
def compute_slot_mapping_kernel_impl(starts, positions, table, slots, block):
    requests = torch.repeat_interleave(starts.diff())
    positions = positions[: len(requests)]
    slots[: len(requests)] = table[requests, positions // block] * block + positions % block


def topk_softmax(weights, ids, _places, logits, renormalize=False, *_):
    best = logits.float().softmax(-1).topk(ids.shape[1])
    weights[:], ids[:] = best.values / (best.values.sum(-1, keepdim=True) if renormalize else 1), best.indices


def store(key, value, keys, values, slots, *_, **__):
    """The caches are [blocks, heads, block, head]."""
    slots, block = slots[: len(key)], keys.shape[2]
    keys[slots // block, :, slots % block], values[slots // block, :, slots % block] = key, value


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **named):
    assert named["causal"] and named["alibi_slopes"] is None and not named["softcap"]
    window, sinks, group = named["sliding_window"], named["s_aux"], query.shape[1] // key_cache.shape[1]
    for request, length in enumerate(seq_lens.tolist()):
        own = slice(*query_start_loc[request : request + 2].tolist())
        keys, values = (
            cache[block_table[request]].transpose(0, 1).flatten(1, 2)[:, :length].repeat_interleave(group, 0)
            for cache in (key_cache, value_cache)
        )
        scores = query[own].float().transpose(0, 1) @ keys.float().mT * scale
        ages = torch.arange(length - scores.shape[1], length)[:, None] - torch.arange(length)
        scores.masked_fill_((ages < 0) | (ages >= (window if window > 0 else length)), -torch.inf)
        if sinks is not None:
            scores = torch.cat([scores, sinks.float()[:, None, None].expand(-1, scores.shape[1], 1)], -1)
        output[own] = (scores.softmax(-1)[..., :length] @ values.float()).transpose(0, 1)


def replace_kernels():
    """Not on import, since these modules ask for the platform."""
    from vllm import _custom_ops
    from vllm.v1.sample.ops.topk_topp_sampler import TopKTopPSampler

    _custom_ops.topk_softmax = topk_softmax
    _custom_ops.cpu_attn_reshape_and_cache, _custom_ops.cpu_attention_with_kv_cache = store, attend
    _custom_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    TopKTopPSampler.forward_cpu = TopKTopPSampler.forward_native


class Platform(CpuPlatform):
    simple_compile_backend = "eager"  # Inductor would need a C++ compiler, and minutes.

    @classmethod
    def check_and_update_config(cls, vllm_config):
        replace_kernels()
        # The CPU platform would replace vLLM's own compiler, which is the one that a GPU runs.
        mode, vllm_config.compilation_config.mode = vllm_config.compilation_config.mode, None
        super().check_and_update_config(vllm_config)
        vllm_config.compilation_config.mode = mode
        vllm_config.compilation_config.custom_ops = ["none"]
        vllm_config.compilation_config.compile_sizes = []
        passes = vllm_config.compilation_config.pass_config
        passes.fuse_norm_quant = passes.fuse_act_quant = False

    @classmethod
    def manual_seed_all(cls, seed):
        """A worker in a process of its own comes here before it makes its model."""
        replace_kernels()
