import inspect

import torch
import torch.nn.functional as F
from checks import (
    FLOATS,
    HALVES,
    Case,
    far_apart,
    gpu_variants,
    ints,
    like,
    misaligned,
    normal,
    offsets,
    poisoned,
)

from bench.method.calls import FAULT_INDEX, FAULT_VALUE

BF16 = torch.bfloat16


def heads(length, keys, values, dtype, batch=(2, 2)):
    sizes = {"q": keys, "k": keys, "v": values}
    return {name: normal(*batch, length, size, dtype=dtype) for name, size in sizes.items()}


def doubles(named):
    return [tensor.double() for tensor in named.values()]


def decayed(q, k, v, slope):
    back = torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])
    return (q @ k.mT * torch.exp(-slope.double()[:, None, None] * back.clamp_min(0))).tril() @ v


class Linear(Case):
    def check(self, named, slope=None, **more):
        (q, k, v), o = doubles(named), like(named["v"])
        self.call("linear_attention", o=o, slope=slope, **named, **more)
        if more.get("causal", True):
            self.assert_rows(o, decayed(q, k, v, torch.zeros(1) if slope is None else slope))
        else:
            self.assert_rows(o, q @ k.mT @ v)
        return o

    def test_plain_decayed_and_not_causal(self):
        def check(size, dtype):
            named = heads(*size, dtype)
            self.check(named)
            self.check(named, torch.tensor([0.004, 0.3]))
            self.check(named, causal=False)

        self.each(
            check, size=((1, 8, 8), (64, 64, 64), (150, 128, 72), (65, 40, 24), (19, 33, 21)), dtype=FLOATS
        )
        self.each(check, size=((12, 256, 16), (0, 8, 8)), dtype=(BF16,))

    def test_variants_and_views(self):
        def check(variant, place):
            named = {name: place(tensor) for name, tensor in heads(70, 32, 32, BF16).items()}
            self.check(named, torch.tensor([0.0, 0.1]), variant=variant)

        def token_major(tensor):
            return tensor.transpose(1, 2).contiguous().transpose(1, 2)

        self.each(check, variant=gpu_variants("chunked", "serial"), place=(token_major, misaligned))
        self.check(heads(3, 32, 32, BF16), variant="chunked")
        named = heads(70, 32, 32, BF16)
        self.check(named | {"k": far_apart(named["k"])})

    def test_a_state_and_scores_past_the_range_of_f16(self):
        named = heads(200, 16, 16, torch.float16, batch=(1, 1))
        self.check({"q": named["q"] / 4000, "k": named["k"] * 300, "v": named["v"] * 300})
        self.check({"q": named["q"] * 300, "k": named["k"] * 300, "v": named["v"] / 4000})

    def test_sequences_are_apart(self):
        named = heads(70, 32, 32, BF16)
        expected, o = self.check(named), like(named["v"])
        for tensor in named.values():
            tensor[1] = torch.nan
        self.call("linear_attention", o=o, **named)
        self.assert_bits(o[0], expected[0])

    def test_a_slope_needs_causal(self):
        named = heads(4, 8, 8, BF16) | {"slope": torch.ones(2), "causal": False}
        self.assert_refused("a slope needs causal", "linear_attention", o=like(named["v"]), **named)


class Based(Case):
    def test_outputs_and_state(self):
        def check(size, dtype):
            named = heads(size[0], 16, size[1], dtype, batch=(1, 2))
            (q, k, v), o, state = doubles(named), like(named["v"]), poisoned(1, 2, 273, size[1])
            self.call("based_attention", o=o, state=state, **named)
            s = q @ k.mT / 4
            self.assert_rows(o, (1 + s + s * s / 2).tril() @ v)
            squares = (k[..., None] * k[..., None, :]).flatten(-2) / 32**0.5
            self.assert_rows(
                state, torch.cat((torch.ones_like(k[..., :1]), k / 2, squares), -1).mT @ v, dtype
            )

        self.each(check, size=((0, 64), (5, 64), (200, 64), (65, 72)), dtype=FLOATS)


def hedgehog(q, k, v, q_map, k_map, alpha, beta):
    def features(x, weights):
        return torch.cat(((x @ weights).softmax(-1), (-x @ weights).softmax(-1)), -1).clamp_min(1e-6)

    i = torch.arange(q.shape[2])[:, None]
    is_far = i // 64 - 1 > i.T // 64
    scores = (q @ k.mT).masked_fill(is_far | (i < i.T), -torch.inf)
    near = torch.exp((scores - scores.amax(-1, keepdim=True)) / 128**0.5)
    keys = features(k, k_map)
    weights = beta[:, None, None] * near + alpha[:, None, None] * is_far * (features(q, q_map) @ keys.mT)
    o = weights @ v / (weights.sum(-1, keepdim=True) + 1e-6)
    return o, keys[:, :, :-64].mT @ v[:, :, :-64], keys[:, :, :-64].sum(2)


class Hedgehog(Case):
    def check(self, length, dtype, batch=(1, 2), map_size=0.1, place=torch.clone, **more):
        named = {name: place(tensor) for name, tensor in heads(length, 128, 128, dtype, batch).items()}
        named |= {name: normal(batch[1], 128, 64, dtype=dtype, size=map_size) for name in ("q_map", "k_map")}
        named |= {"alpha": 1 + 9 * torch.rand(batch[1]), "beta": torch.rand(batch[1]) + 0.1}
        results = {
            "o": like(named["v"]),
            "state": poisoned(*batch, 128, 128),
            "state_weights": poisoned(*batch, 128),
        }
        self.call("hedgehog_attention", **named, **results, **more)
        for actual, expected in zip(results.values(), hedgehog(*doubles(named)), strict=True):
            self.assert_rows(actual, expected, dtype)

    def test_outputs_and_states(self):
        self.each(self.check, length=(64, 128, 320), dtype=HALVES)
        self.check(256, torch.float32)
        self.check(192, BF16, batch=(2, 1), place=misaligned)
        self.check(192, BF16, batch=(1, 1), variant="serial")

    def test_features_at_their_floor(self):
        self.each(self.check, length=(256,), dtype=HALVES, map_size=(2.0,))

    def test_the_length_is_whole_chunks(self):
        named = heads(70, 128, 128, BF16) | dict.fromkeys(("q_map", "k_map"), normal(2, 128, 64, dtype=BF16))
        named |= {"alpha": torch.ones(2), "beta": torch.ones(2), "o": like(named["v"])}
        self.assert_refused("multiple of 64", "hedgehog_attention", **named)


def delta_rule(q, k, v, g, beta, state):
    """Of one sequence. Gives the outputs and the last state."""
    q, k = (tensor.repeat_interleave(v.shape[1] // k.shape[1], 1) for tensor in (q, k))
    o = torch.empty_like(v)
    for t in range(len(v)):
        state = g[t, :, None, None] * state
        state = state + beta[t, :, None, None] * (v[t, ..., None] - state @ k[t, ..., None]) * k[t, :, None]
        o[t] = (state @ q[t, ..., None])[..., 0]
    return o, state


def delta_inputs(tokens, dtype, key_heads=1, value_heads=2, keys=32, values=24):
    named = {name: F.normalize(normal(tokens, key_heads, keys), dim=-1).to(dtype) for name in "qk"}
    named["v"] = normal(tokens, value_heads, values, dtype=dtype)
    return named | {
        "g": 1 - torch.rand(tokens, value_heads) ** 4 / 4,
        "beta": torch.rand(tokens, value_heads).to(dtype),
    }


class GatedDelta(Case):
    def check(self, named, lengths, slots=None, has_state=None, **more):
        slots = slots or list(reversed(range(len(lengths))))
        state = normal(len(lengths) + 1, *named["v"].shape[1:], named["k"].shape[2])
        o, cu = torch.full_like(named["v"], 7), offsets(lengths)
        expected_o, expected_state = o.double(), state.double()
        for b, slot in enumerate(slots):
            if slot < 0 or lengths[b] == 0:
                continue
            start = expected_state[slot] * (has_state is None or has_state[b])
            own = slice(cu[b], cu[b + 1])
            outputs, expected_state[slot] = delta_rule(*(tensor[own] for tensor in doubles(named)), start)
            expected_o[own] = 0.5 * outputs
            if has_state is not None and not has_state[b]:
                state[slot] = torch.nan
        batch = {
            "cu_seqlens": cu,
            "slot": ints(slots),
            "has_state": has_state and ints(has_state, torch.uint8),
        }
        self.call("gdn_recurrence", state=state, o=o, scale=0.5, **named, **batch, **more)
        self.assert_rows(o, expected_o)
        self.assert_rows(state, expected_state, o.dtype)

    def test_ragged_batches(self):
        def check(dtype, shape):
            lengths = [1, 130, 0, 9, 64, 20, 8, 70]
            named = delta_inputs(sum(lengths), dtype, *shape)
            self.check(named, lengths, [3, 0, 1, 8, 5, -1, 2, 6], [1, 1, 1, 0, 1, 1, 0, 0])

        self.each(check, dtype=FLOATS, shape=((1, 2, 128, 72), (2, 6, 40, 24), (1, 1, 33, 21)))

    def test_decoding(self):
        def check(variant):
            self.check(delta_inputs(5, BF16, 1, 2, 128, 128), [1] * 5, variant=variant)
            self.check(delta_inputs(12, BF16), [0] * 6 + [12] + [0] * 6, variant=variant)

        self.each(check, variant=gpu_variants("chunked", "serial"))

    def test_decays_of_zero_and_one_and_keys_that_repeat(self):
        def check(dtype):
            named = delta_inputs(150, dtype)
            named["g"][:, 0] = 1
            named["g"][[3, 64, 70, 71, 100], 1] = 0
            named["k"][20:40] = named["k"][20].clone()
            self.check(named, [150])

        self.each(check, dtype=FLOATS)

    def test_the_oracle_agrees_with_transformers(self):
        try:
            from transformers.models.qwen3_next.modeling_qwen3_next import torch_recurrent_gated_delta_rule
        except ImportError:
            self.skipTest("transformers has no Qwen3-Next")
        q, k, v, g, beta = delta_inputs(30, torch.float32, 2, 2).values()
        state = normal(2, 24, 32)
        their_o, their_state = inspect.unwrap(torch_recurrent_gated_delta_rule)(
            q[None], k[None], v[None], g.log()[None], beta[None], state.mT[None], True
        )
        o, state = delta_rule(q, k, v, g, beta, state)
        self.assert_rows(their_o[0], o.double() / 32**0.5)
        self.assert_rows(their_state[0].mT, state.double())

    def test_faults_leave_the_state_and_give_nan(self):
        def check(length):
            named, state = delta_inputs(length, BF16, 1, 1), normal(1, 1, 24, 32)
            named |= {"cu_seqlens": ints([0, length]), "slot": ints([0]), "o": like(named["v"])}
            bad_g = named["g"].index_fill(0, ints([2], torch.int64), -0.5)
            for fault, cause, change in (
                (FAULT_INDEX, "slot[0]", {"slot": ints([1])}),
                (FAULT_INDEX, "cu_seqlens[1]", {"cu_seqlens": ints([0, length + 1])}),
                (FAULT_INDEX, "cu_seqlens[0]", {"cu_seqlens": ints([-64, length])}),
                (FAULT_VALUE, "g[2]", {"g": bad_g}),
            ):
                kept = state.clone()
                named["o"].fill_(1)
                self.assert_fault(fault, cause, "gdn_recurrence", state=kept, **named | change)
                self.assert_bits(kept, state)
                self.assertTrue(named["o"].isnan().all())

        self.each(check, length=(3, 80))
