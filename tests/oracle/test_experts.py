import math

import torch
import torch.nn.functional as F
from checks import E4M3, FLOATS, HALVES, Case, bits, encoded, ints, like, normal, offsets, poisoned

from bench.method.calls import FAULT_INDEX, Call, packed_weights

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
SCORES = {
    "softmax": lambda x: x.softmax(-1),
    "sigmoid": torch.sigmoid,
    "sqrt_softplus": lambda x: F.softplus(x).sqrt(),
}


def best(scores, count):
    return scores.sort(descending=True, stable=True).indices[..., :count]


def aligned(ids, experts, block):
    """sorted and block_expert, and where each expert starts."""
    flat, count = ids.flatten(), ids.numel()
    rows, owners, starts = [], [], []
    for expert in range(experts):
        starts.append(len(rows))
        own = (flat == expert).nonzero()[:, 0].tolist()
        rows += own + [count] * (-len(own) % block)
        owners += [expert] * -(-len(own) // block)
    blocks = -(-(count + experts * (block - 1)) // block)
    return (
        rows + [count] * (blocks * block - len(rows)),
        owners + [-1] * (blocks - len(owners)),
        [*starts, len(rows)],
    )


def swiglu(y):
    gate, up = y.chunk(2, -1)
    return F.silu(gate) * up


def nibbles(codes, axis=-1):
    pairs = codes.unflatten(axis, (-1, 2))
    return (pairs.select(axis, 0) | pairs.select(axis, 1) << 4).to(torch.uint8)


class Routing(Case):
    def route(self, logits, k, **named):
        ids, weights = poisoned(len(logits), k, dtype=torch.int32), poisoned(len(logits), k)
        self.call("moe_route_topk", logits=logits, ids=ids, weights=weights, **named)
        return ids, weights

    def test_rules(self):
        def check(scoring, group_score, renormalize):
            logits, bias = normal(9, 256), normal(256, size=0.01)
            scores = SCORES[scoring](logits.double())
            grouped = (scores + bias).view(9, 8, 32)
            groups = best(grouped.topk(2 if group_score == "top2" else 1).values.sum(-1), 4)
            eligible = torch.zeros(9, 8, 1, dtype=torch.bool).scatter(1, groups[..., None], True)
            expected = best(grouped.where(eligible, -math.inf).flatten(1), 16)
            chosen = scores.gather(1, expected)
            ids, weights = self.route(
                logits,
                16,
                bias=bias,
                scoring=scoring,
                groups=8,
                top_groups=4,
                group_score=group_score,
                renormalize=renormalize,
                scale=2.5,
            )
            self.assertEqual(ids.tolist(), expected.tolist())
            self.assert_elements(weights, 2.5 * chosen / (chosen.sum(1, keepdim=True) if renormalize else 1))

        self.each(check, scoring=SCORES, group_score=("top2", "max"), renormalize=(False, True))

    def test_ties_and_scores_that_are_not_finite(self):
        nan, inf = math.nan, math.inf
        ids, weights = self.route(torch.tensor([[0, 0, 0], [nan, nan, nan], [-inf, nan, 1], [1, inf, 2]]), 2)
        self.assertEqual(ids.tolist(), [[0, 1], [0, 1], [2, 0], [1, 0]])
        self.assertEqual(weights.tolist(), [[0.5, 0.5], [0, 0], [1, 0], [1, 0]])

    def test_align_gather_and_finalize(self):
        def check(sizes, dtype):
            tokens, k, experts, block = sizes
            ids = torch.randint(-1, experts, (tokens, k)).int()
            ids[ids == 0] = 1
            expected = aligned(ids, experts, block)
            rows, owners, starts = (poisoned(len(each), dtype=torch.int32) for each in expected)
            total, inverse = ints([-1]), poisoned(tokens * k, dtype=torch.int32)
            self.call(
                "moe_align",
                ids=ids,
                E=experts,
                block=block,
                sorted=rows,
                block_expert=owners,
                offsets=starts,
                padded_total=total,
                inverse=inverse,
            )
            self.assertEqual(
                (rows.tolist(), owners.tolist(), starts.tolist(), total.item()), (*expected, expected[2][-1])
            )
            x, weights, xs = (
                normal(tokens, 24, dtype=dtype),
                torch.rand(tokens, k),
                poisoned(len(rows), 24, dtype=dtype),
            )
            self.call("moe_gather", x=x, sorted=rows, k=k, xs=xs)
            self.assert_bits(xs, F.pad(x, (0, 0, 0, 1))[rows.long() // k])
            out = like(x)
            self.call("moe_unpermute_weighted_reduce", y=xs, inverse=inverse, weights=weights, out=out)
            self.assert_elements(out, x.double() * (weights.double() * (ids >= 0)).sum(1, keepdim=True))

        self.each(check, sizes=((5, 11, 7, 4), (33, 2, 3, 1), (8192, 8, 128, 32)), dtype=FLOATS[1:])

    def test_rows_in_the_order_of_the_assignments_need_no_inverse(self):
        y, weights, out = normal(5, 3, 24), torch.rand(5, 3), poisoned(5, 24)
        self.call("moe_unpermute_weighted_reduce", y=y.flatten(0, 1), weights=weights, out=out)
        self.assert_elements(out, (y.double() * weights[..., None]).sum(1))
        self.assert_refused("T * k rows", "moe_unpermute_weighted_reduce", y=y[0], weights=weights, out=out)

    def test_lora_align(self):
        ids, adapters = torch.randint(5, (40, 2)).int(), torch.randint(-1, 4, (40,)).int()
        rows, owners, totals = (poisoned(4, *shape, dtype=torch.int32) for shape in ((96,), (24,), ()))
        self.call(
            "moe_lora_align",
            ids=ids,
            token_lora=adapters,
            lora_ids=ints([3, -1, 0, 1]),
            enabled=torch.arange(4) != 1,
            E=5,
            block=4,
            sorted=rows,
            block_expert=owners,
            padded_total=totals,
        )
        for adapter in range(4):
            expected = aligned(ids.where((adapters[:, None] == adapter) & (adapter in (0, 3)), -1), 5, 4)
            self.assertEqual(
                (rows[adapter].tolist(), owners[adapter].tolist(), totals[adapter].item()),
                (*expected[:2], expected[2][-1]),
            )

    def test_faults(self):
        lists = {"sorted": ints([0, 0]), "block_expert": ints([0, 0])}
        self.assert_fault(
            FAULT_INDEX, "ids[1] has the value 2", "moe_align", ids=ints([[0], [2]]), E=2, block=1, **lists
        )
        x = normal(2, 3)
        self.assert_fault(
            FAULT_INDEX, "perm[0] has the value 1", "permute_cols", x=x, perm=ints([1, 1, 0]), y=like(x)
        )

    def test_permute_cols(self):
        x, perm = normal(3, 2500, dtype=torch.bfloat16), torch.randperm(2500)
        y = like(x)
        self.call("permute_cols", x=x, perm=perm.int(), y=y)
        self.assert_bits(y, x[:, perm])


class Products(Case):
    def check_grouped(self, operation, dtype, values, gated, **named):
        owners, xs = ints([2, -1, 0]), normal(170, 96, dtype=dtype)
        bias, y = normal(3, 144, dtype=dtype), poisoned(170, 72 if gated else 144, dtype=dtype)
        self.call(operation, xs=xs, block_expert=owners, block=70, bias=bias, y=y, **named)
        for expert, rows in ((2, slice(70)), (0, slice(140, 170))):
            exact = F.linear(xs[rows].double(), values[expert].double(), bias[expert].double())
            self.assert_rows(y[rows], swiglu(exact) if gated else exact)
        self.assert_bits(y[70:140], like(y[70:140]))

    def test_dense_and_fp8(self):
        def check(dtype, gated):
            w, scale = normal(3, 144, 96, dtype=dtype, size=0.1), torch.rand(3, 144)
            self.check_grouped("moe_grouped_gemm_swiglu" if gated else "grouped_gemm", dtype, w, gated, w=w)
            named = {"w": w.to(E4M3), "scale": scale, "mode": "swiglu" if gated else "none"}
            self.check_grouped(
                "moe_grouped_gemm_fp8", dtype, named["w"].float() * scale[..., None], gated, **named
            )

        self.each(check, dtype=HALVES, gated=(False, True))

    def test_wna16(self):
        def check(dtype, width, has_zero):
            codes, zero = torch.randint(2**width, (3, 144, 96)), torch.randint(2**width, (3, 144, 3))
            scale = (torch.rand(3, 144, 3) / 2**width).to(dtype)
            values = (
                codes.view(3, 144, 3, 32) - (zero[..., None] if has_zero else 2 ** (width - 1))
            ) * scale.double()[..., None]
            w, zero = (codes.byte(), zero.byte()) if width == 8 else (nibbles(codes), nibbles(zero, -2))
            named = {
                "w": w,
                "scale": scale,
                "zero": zero if has_zero else None,
                "bits": width,
                "group_size": 32,
            }
            self.check_grouped("moe_grouped_gemm_wna16", dtype, values.flatten(2), False, **named)

        self.each(check, dtype=HALVES, width=(4, 8), has_zero=(False, True))

    def test_nvfp4(self):
        counts, firsts, depth = (130, 0, 5), (0, 256, 256), 80
        xs, overall = normal(135, depth, dtype=torch.bfloat16), torch.tensor([100.0, 1, 30])
        codes, swizzled = poisoned(135, 40, dtype=torch.uint8), poisoned(384, 8, dtype=torch.uint8)
        layout = {"offsets": offsets(counts), "sf_offset": ints(firsts), "xs_scale": swizzled}
        self.call("moe_experts_quant", xs=xs, global_scale=overall, codes=codes, **layout)
        owner = torch.arange(3).repeat_interleave(ints(counts))
        groups, gain = xs.float().view(135, 5, 16), overall[owner, None]
        scales = encoded(gain * groups.abs().amax(-1) / torch.tensor(6.0), E4M3)
        r, g = (torch.arange(135) - offsets(counts)[owner])[:, None], torch.arange(5)
        places = (
            ints(firsts)[owner, None] * 8
            + (r // 128 * 2 + g // 4) * 512
            + r % 32 * 16
            + r // 32 % 4 * 4
            + g % 4
        )
        self.assert_bits(swizzled.flatten()[places], bits(scales))
        values = E2M1[torch.stack((codes & 15, codes >> 4), -1).long()].view(135, 5, 16)
        quotients = groups * gain[..., None] / scales.float()[..., None]
        self.assert_bits((values - quotients).abs(), (E2M1 - quotients[..., None]).abs().amin(-1))

        w, w_scale, alpha = (
            torch.randint(16, (3, 40, depth)),
            (torch.rand(3, 40, 5) * 9).to(E4M3),
            torch.rand(3) / 1000,
        )
        y = poisoned(135, 40, dtype=torch.bfloat16)
        self.call("moe_grouped_gemm_nvfp4", xs=codes, w=nibbles(w), scale=w_scale, alpha=alpha, y=y, **layout)
        weights = (E2M1[w].view(3, 40, 5, 16) * w_scale.double()[..., None]).flatten(2)
        decoded = (values * scales.double()[..., None]).flatten(1)
        self.assert_rows(y, torch.einsum("rk,rnk->rn", decoded, weights[owner]) * alpha[owner, None])


class Layer(Case):
    def test_against_a_loop_over_experts(self):
        def check(sizes, routes):
            tokens, k, experts = sizes
            (w_up, up), (w_down, down) = (
                packed_weights(normal(experts, rows, 64, size=0.1), name)
                for rows, name in ((128, "q4_0"), (64, "q8_0"))
            )
            x, logits = normal(tokens, 64, dtype=torch.float16), normal(tokens, experts)
            logits[:, 0] = -math.inf
            ids = best(logits, k)
            weights = logits.gather(1, ids).softmax(1)
            if not routes:
                ids[::2, 1] = -1
            expected = torch.zeros(tokens, 64, dtype=torch.float64)
            for expert in range(experts):
                rows, choices = (ids == expert).nonzero().T
                own = swiglu(x[rows].double() @ up[expert].double().T) @ down[expert].double().T
                expected[rows] += own * weights[rows, choices, None]
            named = {"logits": logits, "k": k} if routes else {"ids": ids.int(), "weights": weights}
            call = Call("moe_layer", x=x, w_up=w_up, w_down=w_down, out=x, **named)
            call.run()
            self.assertEqual(call.status.item(), 0)
            self.assert_rows(x, expected)

        self.each(check, sizes=((1, 2, 8), (4, 3, 24), (40, 3, 5), (8192, 8, 32)), routes=(False, True))

    def test_shared_experts_follow_the_routed_ones(self):
        def check(tokens, is_gated):
            experts, k, shared = 14, 2, 2
            (w_up, up), (w_down, down) = (
                packed_weights(normal(experts + shared, rows, 64, size=0.1), "q4_0") for rows in (128, 64)
            )
            x, logits, gate = (
                normal(tokens, 64, dtype=torch.float16),
                normal(tokens, experts),
                normal(tokens, 1),
            )
            ids = best(logits, k)
            shares = torch.zeros(tokens, experts).scatter(1, ids, logits.gather(1, ids).softmax(1))
            shares = torch.cat(
                [shares, (gate.sigmoid() if is_gated else torch.ones(tokens, 1)).expand(-1, shared)], 1
            )
            expected = sum(
                swiglu(x.double() @ up[each].double().T) @ down[each].double().T * shares[:, each, None]
                for each in range(experts + shared)
            )
            named, out = {"shared": shared, "shared_logit": gate if is_gated else None}, like(x)
            self.call("moe_layer", x=x, logits=logits, k=k, w_up=w_up, w_down=w_down, out=out, **named)
            self.assert_rows(out, expected)

        self.each(check, tokens=(1, 2, 40), is_gated=(False, True))

    def test_two_stacks_with_biases_scales_and_strided_ids(self):
        def check(tokens, activations):
            experts, k = 12, 3
            (w_gate, gate), (w_up, up), (w_down, down) = (
                packed_weights(normal(experts, rows, cols, size=0.1), "q4_0")
                for rows, cols in ((96, 64), (96, 64), (64, 96))
            )
            x, weights, scale = normal(tokens, 64), torch.rand(tokens, k), torch.rand(experts) + 0.5
            biases = {
                "bias_gate": normal(experts, 96),
                "bias_up": normal(experts, 96),
                "bias_down": normal(experts, 64),
            }
            ids = normal(tokens, experts).argsort().int()[:, :k]
            ids[::2, 1] = -1

            def product(stack, rows, bias):
                return torch.einsum("tknc,tkc->tkn", stack.double()[ids.long()], rows) + bias[ids.long()]

            rows = x.double()[:, None].expand(-1, k, -1)
            gated = F.silu(product(gate, rows, biases["bias_gate"])) * product(up, rows, biases["bias_up"])
            shares = weights * scale[ids.long()] * (ids >= 0)
            expected = (product(down, gated, biases["bias_down"]) * shares[..., None]).sum(1)
            stacks, out = {"w_gate": w_gate, "w_up": w_up, "w_down": w_down}, like(x)
            named = {"ids": ids, "weights": weights, "expert_scale": scale, "activations": activations}
            self.call("moe_experts", x=x, out=out, **stacks, **biases, **named)
            self.assert_rows(out, expected, torch.bfloat16 if activations == "bf16" else torch.float16)

        self.each(check, tokens=(1, 2, 5, 200), activations=("auto", "bf16"))

    def test_one_product_by_ids(self):
        def check(tokens, x_per_choice):
            experts, k = 6, 3
            w, values = packed_weights(normal(experts, 40, 64, size=0.1), "q8_0")
            x = normal(tokens, k if x_per_choice else 1, 64, dtype=torch.bfloat16)
            bias, y = normal(experts, 40, dtype=x.dtype), poisoned(tokens * k, 40, dtype=x.dtype)
            ids = torch.randint(experts, (tokens, k + 2), dtype=torch.int32)[:, :k]
            ids[::2, 1] = -1
            self.call("moe_qgemm", x=x.flatten(0, 1), w=w, ids=ids, bias=bias, y=y, x_per_choice=x_per_choice)
            expected = (values.double()[ids.long()] @ x.double()[..., None])[..., 0] + bias[ids.long()]
            chosen = ids.flatten() >= 0
            self.assert_rows(y[chosen], expected.flatten(0, 1)[chosen])
            self.assertFalse(y[~chosen].any())

        self.each(check, tokens=(1, 5, 200), x_per_choice=(False, True))
