"""The parts of Qwen3.5's layers, against PyTorch in f64 and against transformers' own modules."""

import unittest

import torch
import torch.nn.functional as F
from checks import FLOATS, Case, angle_table, ints, like, misaligned, normal, offsets, poisoned, rope

from bench.method.calls import FAULT_INDEX

try:
    import transformers
    from transformers.models.qwen2_vl import modeling_qwen2_vl as qwen2_vl
    from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen3_5
except ImportError as error:
    raise unittest.SkipTest("needs a transformers that has Qwen3.5") from error


class ShortConv(Case):
    def test_ragged_batches(self):
        def check(dtype, width, activation):
            lengths, slots, has_state = (
                [1, 35, 0, 2, 16, 5, 17],
                [3, 0, 1, 7, 5, -1, 2],
                [1, 1, 1, 0, 1, 1, 0],
            )
            cu = offsets(lengths) + 2
            x, weight = normal(81, 300, dtype=dtype), normal(300, width, dtype=dtype, size=0.5)
            bias, state, y = normal(300, dtype=dtype), normal(8, 300, width - 1), torch.full_like(x, 7)
            expected, expected_state = y.double(), state.clone()
            expected[:2] = expected[-3:] = 0
            for b, slot in enumerate(slots):
                if slot < 0 or lengths[b] == 0:
                    continue
                inputs = torch.cat((state[slot].double() * has_state[b], x[cu[b] : cu[b + 1]].double().T), 1)
                sums = F.conv1d(inputs, weight.double()[:, None], bias.double(), groups=300).T
                expected[cu[b] : cu[b + 1]] = F.silu(sums) if activation == "silu" else sums
                expected_state[slot] = inputs[:, 1 - width :]
                if not has_state[b]:
                    state[slot] = torch.nan
            batch = {"cu_seqlens": cu, "slot": ints(slots), "has_state": ints(has_state, torch.uint8)}
            named = {"x": x, "weight": weight, "bias": bias, "state": state, "y": y}
            self.call("gdn_short_conv", activation=activation, **named, **batch)
            self.assert_elements(y, expected)
            self.assertTrue(torch.equal(state, expected_state))

        self.each(check, dtype=FLOATS, width=(2, 4, 8), activation=("silu", "none"))

    def test_a_nan_reaches_only_the_tokens_that_see_it(self):
        x, y = normal(40, 8).index_fill(0, ints([14], torch.int64), torch.nan), poisoned(40, 8)
        batch = {"cu_seqlens": ints([0, 40]), "slot": ints([0]), "state": normal(1, 8, 2)}
        self.call("gdn_short_conv", x=x, weight=normal(8, 3), y=y, **batch)
        self.assertEqual(y.isnan().any(1).nonzero().flatten().tolist(), [14, 15, 16])

    def test_faults_leave_the_state_and_give_nan(self):
        state = normal(1, 8, 3)
        named = {"x": normal(20, 8), "weight": normal(8, 4), "cu_seqlens": ints([0, 20]), "slot": ints([0])}
        for cause, change in (
            ("slot[0]", {"slot": ints([1])}),
            ("cu_seqlens[1]", {"cu_seqlens": ints([0, 21])}),
        ):
            kept, y = state.clone(), torch.ones(20, 8)
            self.assert_fault(FAULT_INDEX, cause, "gdn_short_conv", state=kept, y=y, **named | change)
            self.assert_bits(kept, state)
            self.assertTrue(y.isnan().all())

    def test_tokens_of_no_sequence_are_zero(self):
        y, batch = poisoned(3, 8), {"cu_seqlens": ints([0]), "slot": ints([]), "state": normal(1, 8, 3)}
        self.call("gdn_short_conv", x=normal(3, 8), weight=normal(8, 4), y=y, **batch)
        self.assert_bits(y, torch.zeros(3, 8))


class TokenParts(Case):
    def test_l2_normalize(self):
        def check(dtype, length):
            x = normal(5, length, dtype=dtype) * torch.tensor([0, 1e-3, 1, 1, 100], dtype=dtype)[:, None]
            expected = qwen3_5.l2norm(x.double())
            self.call("l2_normalize", x=x, y=x)
            self.assert_rows(x, expected)

        self.each(check, dtype=FLOATS, length=(7, 128, 20000))

    def test_sigmoid_mul(self):
        def check(dtype, length):
            a, b = normal(3, 2 * length, dtype=dtype, size=4).chunk(2, 1)
            a[0, :2] = torch.tensor([-1e4, 1e4])
            y = like(b)
            self.call("sigmoid_mul", a=a, b=b, y=y)
            self.assert_elements(y, a.double().sigmoid() * b.double())

        self.each(check, dtype=FLOATS, length=(7, 4104))

    def test_qkv_prepare(self):
        def check(dtype, place):
            qkv = place(normal(5, 2 * 2 * 32 + 4 * 24, dtype=dtype))
            q, k, v = (poisoned(5, *shape, dtype=dtype) for shape in ((2, 32), (2, 32), (4, 24)))
            self.call("gdn_qkv_prepare", qkv=qkv, q=q, k=k, v=v, q_scale=0.25, k_scale=3.0, eps=0.5)
            parts = qkv.double().split((64, 64, 96), 1)
            self.assert_rows(q, 0.25 * qwen3_5.l2norm(parts[0].view_as(q), eps=0.5))
            self.assert_rows(k, 3 * qwen3_5.l2norm(parts[1].view_as(k), eps=0.5))
            self.assert_bits(v.flatten(1), qkv[:, 128:])

        self.each(check, dtype=FLOATS, place=(torch.clone, misaligned))

    def test_gates(self):
        def check(dtype):
            a, b = normal(2, 9, 33, dtype=dtype, size=3)
            a[0], a[1] = 200, -200
            a_log, dt_bias, g, beta = (
                normal(33) - 3,
                normal(33, dtype=dtype),
                poisoned(9, 33),
                poisoned(9, 33),
            )
            self.call("gdn_gate_beta", a=a, b=b, a_log=a_log, dt_bias=dt_bias, g=g, beta=beta)
            self.assert_elements(g, (-a_log.double().exp() * F.softplus(a.double() + dt_bias)).exp())
            self.assert_elements(beta, b.double().sigmoid())

        self.each(check, dtype=FLOATS)

    def test_gated_rmsnorm(self):
        def check(dtype, length):
            (x, z), weight = normal(2, 5, 3, length, dtype=dtype), normal(length, dtype=dtype)
            expected = F.rms_norm(x.double(), (length,), weight.double(), 0.5) * F.silu(z.double())
            self.call("gdn_gated_rmsnorm", x=x, z=z, weight=weight, y=z, eps=0.5)
            self.assert_elements(z, expected)

        self.each(check, dtype=FLOATS, length=(7, 128))


class DeltaLayer(Case):
    """Prefill by the parts and then gdn_decode give what transformers' layer gives for all the tokens."""

    def setUp(self):
        super().setUp()
        heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        lengths = {"linear_key_head_dim": 32, "linear_value_head_dim": 24}
        config = transformers.Qwen3_5TextConfig(hidden_size=48, **heads, **lengths)
        self.layer = qwen3_5.Qwen3_5GatedDeltaNet(config, 0).requires_grad_(False)
        self.layer.norm.weight.normal_()
        self.layer.A_log.normal_(-2)
        self.gates = {"a_log": self.layer.A_log, "dt_bias": self.layer.dt_bias}
        self.conv_state, self.state = torch.zeros(3, 224, 3), torch.zeros(3, 4, 24, 32)

    def projected(self, hidden):
        named = {name: getattr(self.layer, "in_proj_" + name)(hidden) for name in ("qkv", "z", "a", "b")}
        return named | {"z": named["z"].view(-1, 4, 24)}

    def prefill(self, hidden, slot):
        tokens, (qkv, z, a, b) = len(hidden), self.projected(hidden).values()
        batch = {"cu_seqlens": ints([0, tokens]), "slot": ints([slot])}
        mixed, o, (g, beta) = like(qkv), like(z), poisoned(2, tokens, 4)
        heads = {"q": poisoned(tokens, 2, 32), "k": poisoned(tokens, 2, 32), "v": like(z)}
        weight = self.layer.conv1d.weight[:, 0]
        self.call("gdn_short_conv", x=qkv, weight=weight, state=self.conv_state, y=mixed, **batch)
        self.call("gdn_qkv_prepare", qkv=mixed, **heads)
        self.call("gdn_gate_beta", a=a, b=b, g=g, beta=beta, **self.gates)
        self.call("gdn_recurrence", g=g, beta=beta, state=self.state, o=o, scale=32**-0.5, **heads, **batch)
        self.call("gdn_gated_rmsnorm", x=o, z=z, weight=self.layer.norm.weight, y=o)
        return self.layer.out_proj(o.flatten(1))

    def decoding(self, hidden, slots):
        weights = {"conv_weight": self.layer.conv1d.weight[:, 0], "norm_weight": self.layer.norm.weight}
        states = {"conv_state": self.conv_state, "state": self.state, "slot": ints(slots)}
        return self.projected(hidden) | self.gates | weights | states | {"y": torch.ones(len(slots), 4, 24)}

    def test_prefill_and_decoding(self):
        hidden = normal(2, 26, 48)
        expected = self.layer(hidden).double()
        for sequence, slot in enumerate((2, 0)):
            self.assert_rows(self.prefill(hidden[sequence, :20], slot), expected[sequence, :20])
        for token in range(20, 26):
            named = self.decoding(hidden[:, token], [2, 0])
            self.call("gdn_decode", **named)
            self.assert_rows(self.layer.out_proj(named["y"].flatten(1)), expected[:, token])

    def test_padding_and_bad_slots_leave_the_states(self):
        named = self.decoding(normal(2, 48), [-1, 3])
        self.assert_fault(FAULT_INDEX, "slot[1]", "gdn_decode", **named)
        self.assertTrue((named["y"][0] == 1).all() and named["y"][1].isnan().all())
        self.assertFalse(self.state.any() or self.conv_state.any())


class MultimodalRope(Case):
    def check_against(self, embedding, turn, width, **named):
        x, positions = normal(9, 3, 128), torch.randint(20, (3, 9))
        expected, _ = turn(
            x.transpose(0, 1)[None], x.transpose(0, 1)[None], *embedding(x, positions[:, None])
        )
        self.call("mrope", x=x, y=x, positions=positions, cos_sin=angle_table(20, width), **named)
        self.assert_rows(x, expected[0].transpose(0, 1).double())

    def test_as_qwen3_5(self):
        settings = {"rope_theta": 1e4, "mrope_section": [11, 11, 10], "partial_rotary_factor": 0.5}
        config = transformers.Qwen3_5TextConfig(
            head_dim=128, rope_parameters={"rope_type": "default"} | settings
        )
        parts = qwen3_5.Qwen3_5TextRotaryEmbedding(config), qwen3_5.apply_rotary_pos_emb
        self.check_against(*parts, 64, height_pairs=11, width_pairs=10, axes="alternating")

    def test_as_qwen2_vl(self):
        settings = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [16, 28, 20]}
        config = transformers.Qwen2VLTextConfig(
            hidden_size=256, num_attention_heads=2, rope_parameters=settings
        )
        parts = qwen2_vl.Qwen2VLRotaryEmbedding(config), qwen2_vl.apply_rotary_pos_emb
        self.check_against(*parts, 128, height_pairs=28, width_pairs=20)

    def test_text_turns_as_by_rope(self):
        def check(dtype, interleaved):
            x, positions, angles = normal(5, 3, 40, dtype=dtype), torch.randint(9, (5,)), angle_table(9, 32)
            named = {"x": x, "y": like(x), "cos_sin": angles, "height_pairs": 5, "width_pairs": 4}
            named |= {"interleaved": interleaved, "rotary_offset": 8}
            self.call("mrope", positions=positions.expand(3, 5), **named)
            self.assert_elements(named["y"], rope(x, angles[positions], interleaved, 8))
            beyond = positions + ints([[0], [0], [9]])
            self.assert_fault(FAULT_INDEX, "positions[2]", "mrope", positions=beyond, **named)
            self.assertTrue(named["y"].isnan().all())

        self.each(check, dtype=FLOATS, interleaved=(False, True))
