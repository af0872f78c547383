import math

import torch
from checks import FLOATS, Case, ints, like, normal, poisoned
from drawing import chi_square_z, draw, filtered, random_bits

from bench.method.calls import FAULT_VALUE, packed_weights

FILTERS = (
    {},
    {"top_k": 1},
    {"top_k": 50, "top_p": 0.9},
    {"top_k": 512, "typical_p": 0.6, "min_p": 0.01},
    {"top_k": 900, "top_p": 0.7},
    {"top_p": 0.0},
    {"top_p": 0.8, "temperature": 0.7},
    {"min_p": 0.1, "temperature": 3.0},
    {"typical_p": 0.3},
)


def seeds(values):
    return torch.as_tensor(values).int().view(torch.uint32)


class Draws(Case):
    def sample(self, logits, **named):
        token = poisoned(len(logits), dtype=torch.int32)
        self.call("sample_categorical", logits=logits, token=token, **named)
        return token

    def test_the_replay_has_the_check_values(self):
        given = ((0, 0, 0), (1, 0, 0), (99, 3, 50000), (0xFFFFFFFF,) * 3)
        self.assertEqual([random_bits(*each) for each in given], [0, 0x01FCE552, 0x91966F70, 0xBA6185E1])

    def test_filters(self):
        def check(dtype, length, filters):
            logits = normal(6, length, dtype=dtype, size=2)
            logits[1, ::2] = -math.inf
            expected = [draw(row, 99, i, **filters) for i, row in enumerate(logits)]
            self.assertEqual(self.sample(logits, seed=99, **filters).tolist(), expected)

        self.each(check, dtype=FLOATS, length=(2, 5003), filters=FILTERS)
        self.each(check, dtype=FLOATS[1:2], length=(8200,), filters=FILTERS)
        self.each(check, dtype=FLOATS[2:], length=(128256,), filters=FILTERS[:3])

    def test_winners_outside_the_nucleus_and_ties_at_its_edge(self):
        def check(size, filters):
            logits = (normal(24, 1500, size=size) * 4).round() / 4 + 100
            expected = [draw(row, 7, i, **filters) for i, row in enumerate(logits)]
            self.assertEqual(self.sample(logits, seed=7, **filters).tolist(), expected)

        filters = (
            {"top_p": 0.02},
            {"top_p": 0.4},
            {"top_p": 0.6, "min_p": 0.3},
            {"top_p": 0.3, "top_k": 1000},
        )
        self.each(check, size=(0.2, 4.0), filters=filters)

    def test_the_edge_of_a_long_rows_nucleus(self):
        """Flat rows leave it in one bin, and large logits swallow the noise."""

        def check(spread, filters):
            size, centre = spread
            logits = normal(12, 8200, size=size) + centre
            logits[0], logits[1, :8000], logits[2, 77] = logits[0].round(), -math.inf, centre + 12
            expected = [draw(row, 7, i, **filters) for i, row in enumerate(logits)]
            self.assertEqual(self.sample(logits, seed=7, **filters).tolist(), expected)

        filters = ({}, {"top_p": 0.02}, {"top_p": 0.5, "min_p": 0.3}, {"top_p": 0.9}, {"top_p": 0.9999})
        self.each(check, spread=((0.05, 0), (1, -300), (3, 0), (40, 0), (1e30, 0)), filters=filters)

    def test_ties_and_rows_without_a_logit(self):
        def check(length):
            logits, token = torch.zeros(5, length), poisoned(5, dtype=torch.int32)
            logits[1], logits[2], logits[3, :4000], logits[4, -1] = -math.inf, math.nan, math.nan, math.inf
            firsts = [0, -1, -1, 4000, length - 1]
            self.assertEqual(self.sample(logits, top_k=1, temperature=2.0).tolist(), firsts)
            self.assertEqual(self.sample(logits, temperature=0.0).tolist(), firsts)
            drawn = self.sample(logits, top_p=0.5, temperature=2.0)
            self.assertEqual(drawn[[1, 2, 4]].tolist(), [-1, -1, length - 1])
            for best in (300, 700):
                drawn = self.sample(logits[:1], top_k=best, seed=5).item()
                self.assertEqual(drawn, draw(logits[0], 5, 0, top_k=best))
            self.call("argmax", logits=logits, token=token)
            self.assertEqual(token.tolist(), firsts)

        self.each(check, length=(5000, 9001))

    def test_a_long_row_draws_the_same_among_few_rows_and_many(self):
        def check(filters):
            logits = normal(130, 8300, dtype=torch.bfloat16, size=2)
            self.assertEqual(
                self.sample(logits, **filters)[:9].tolist(), self.sample(logits[:9], **filters).tolist()
            )

        self.each(check, filters=FILTERS)

    def test_a_request_draws_the_same_wherever_it_sits(self):
        logits, order = normal(9, 3000), torch.randperm(9)
        own = {
            "top_k": torch.randint(900, (9,)).int(),
            "top_p": torch.rand(9),
            "temperature": torch.rand(9) + 0.5,
        }
        counters = torch.arange(9) * 7

        def tokens(rows):
            named = {name: values[rows] for name, values in own.items()}
            return self.sample(logits[rows], seed=seeds(rows), offset=seeds(counters[rows]), **named).tolist()

        expected = [
            draw(logits[i], i, 7 * i, **{n: v[i].item() for n, v in own.items()}) for i in order.tolist()
        ]
        self.assertEqual(tokens(order), expected)
        self.assertEqual(tokens(order[3:5]), expected[3:5])

    def test_draws_follow_the_distribution(self):
        def check(filters):
            row = normal(40)
            tokens = self.sample(row.expand(20000, -1), seed=3, **filters)
            self.assertLess(chi_square_z(tokens, filtered(row, **filters).softmax(0)), 4)

        self.each(check, filters=({}, {"top_k": 20, "top_p": 0.9}))

    def test_a_parameter_out_of_range(self):
        named = {"logits": normal(2, 9), "token": ints([0, 0])}
        self.assert_fault(
            FAULT_VALUE,
            "top_p[1] has the value 2",
            "sample_categorical",
            top_p=torch.tensor([1.0, 2]),
            **named,
        )
        self.assert_refused("temperature", "sample_categorical", temperature=-1.0, **named)

    def test_renormalising(self):
        def check(dtype, limit):
            probs = normal(3, 3000, size=2).softmax(-1).to(dtype)
            expected = torch.stack([filtered(row.double().log(), **limit).softmax(0) for row in probs])
            self.call(f"{next(iter(limit))}_renorm", probs=probs, out=probs, **limit)
            self.assert_rows(probs, expected)
            self.assertTrue(torch.equal(probs > 0, expected > 0))

        self.each(
            check, dtype=FLOATS[1:], limit=({"top_k": 7}, {"top_k": 1000}, {"top_k": 9000}, {"top_p": 0.6})
        )
        nan = torch.full((1, 5), math.nan)
        self.assert_fault(
            FAULT_VALUE, "the sum of probs[0]", "top_p_renorm", probs=nan, out=like(nan), top_p=0.5
        )


class LmHead(Case):
    def test_it_equals_sampling_from_the_logits(self):
        def check(name, mode):
            h, w, bias = (
                normal(*shape, dtype=torch.float16, size=0.3) for shape in ((5, 256), (2500, 256), (2500,))
            )
            packed, values = (None, w) if name == "dense" else packed_weights(w.float(), name)
            logits = h.double() @ values.double().T + bias
            filters = {"top_k": {"top_k": 20}, "top_p": {"top_k": 200, "top_p": 0.5}}.get(mode, {})
            token = poisoned(5, dtype=torch.int32)
            weights = {"w": w} if packed is None else {"wq": packed}
            self.call(
                "quantized_lm_head_sample",
                h=h,
                bias=bias,
                token=token,
                mode=mode,
                temperature=0.8,
                seed=7,
                **weights,
                **filters,
            )
            drawn = [draw(row, 7, i, 0.8, **filters) for i, row in enumerate(logits)]
            self.assertEqual(token.tolist(), logits.argmax(1).tolist() if mode == "argmax" else drawn)

        self.each(check, name=("dense", "q8_0"), mode=("argmax", "categorical", "top_k", "top_p"))

    def test_a_nucleus_needs_a_cap(self):
        named = {"h": normal(1, 8), "w": normal(4, 8), "token": ints([0])}
        self.assert_refused("need a top_k", "quantized_lm_head_sample", mode="top_p", top_p=0.5, **named)
