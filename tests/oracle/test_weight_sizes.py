"""f32 products of weights that f16, in which the tensor cores take them, cannot hold."""

import torch
import torch.nn.functional as F
from checks import Case, ints, normal, poisoned

from bench.method.calls import packed_weights

SIZES = (1e-8, 1e5)
TOKENS = (3, 70)


def matrix(*shape, size):
    weights, values = packed_weights(normal(*shape, size=size), "mxfp4")
    return weights, values.double()


class WeightSizes(Case):
    def assert_close(self, actual, expected):
        self.assert_rows(actual, expected, torch.float16)

    def test_a_residual_in_place(self):
        def check(size, tokens):
            (w, values), x = matrix(200, 256, size=size), normal(tokens, 256)
            y, bias = normal(tokens, 200, size=size), normal(200, size=size)
            expected = x.double() @ values.T + bias + y
            self.call("qgemm", x=x, w=w, bias=bias, residual=y, y=y)
            self.assert_close(y, expected)

        self.each(check, size=SIZES, tokens=TOKENS)

    def test_a_few_large_rows(self):
        dense = normal(200, 256)
        dense[150:153] *= 1e6
        w, values = packed_weights(dense, "mxfp4")
        for tokens in TOKENS:
            x, y = normal(tokens, 256), poisoned(tokens, 200)
            self.call("qgemm", x=x, w=w, y=y)
            expected = x.double() @ values.double().T
            self.assert_close(y, expected)
            self.assert_close(y[:, :150], expected[:, :150])

    def test_gated(self):
        def check(size, tokens):
            (w, values), x, y = matrix(200, 256, size=size), normal(tokens, 256), poisoned(tokens, 100)
            self.call("qgemm_glu", x=x, w=w, y=y)
            gate, up = (x.double() @ values.T).chunk(2, -1)
            self.assert_close(y, F.silu(gate) * up)

        self.each(check, size=SIZES, tokens=TOKENS)

    def test_matrices_of_different_sizes_in_one_launch(self):
        for tokens in TOKENS:
            matrices = [matrix(72, 256, size=size) for size in (1, *SIZES)]
            x, ys = normal(tokens, 256), poisoned(3, tokens, 72)
            named = {f"w{i}": w for i, (w, _) in enumerate(matrices)} | {f"y{i}": y for i, y in enumerate(ys)}
            self.call("qgemm_multi", x=x, **named)
            for y, (_, values) in zip(ys, matrices, strict=True):
                self.assert_close(y, x.double() @ values.T)

    def test_selection(self):
        def check(size, tokens, top_k):
            (w, values), x = matrix(500, 256, size=size), normal(tokens, 256)
            index, score = poisoned(tokens, top_k, dtype=torch.int32), poisoned(tokens, top_k)
            self.call("qgemm_select", x=x, w=w, top_k=top_k, index=index, score=score)
            logits = x.double() @ values.T
            self.assert_close(score, logits.topk(top_k).values)
            self.assert_close(score, logits.gather(1, index.long()))

        self.each(check, size=SIZES, tokens=TOKENS, top_k=(1, 8))

    def test_experts_of_different_sizes(self):
        w, values = packed_weights(normal(3, 72, 256) * torch.tensor([1, *SIZES]).view(3, 1, 1), "mxfp4")
        experts = ints([2, 0, 1, 2])
        for block in (1, 32):
            xs, y = normal(4 * block, 256), poisoned(4 * block, 72)
            self.call("moe_grouped_qgemm", xs=xs, w=w, block_expert=experts, block=block, y=y)
            self.assert_close(
                y, (xs.double().view(4, block, 256) @ values.double()[experts].mT).flatten(0, 1)
            )
