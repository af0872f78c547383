"""Quantized products with more tiles than a GPU has blocks, so that each block does several in turn."""

import torch
import torch.nn.functional as F
from checks import DEVICE, HALVES, Case, bits, ints, normal, poisoned

from bench.method.calls import packed_weights

# A format of each length of unit, and one that has a table.
FORMATS = ("q4_0", "q6_K", "iq4_xs")
SHRINKING = 1 if DEVICE == "cuda" else 16


def operands(tokens, shape, name, dtype):
    w, values = packed_weights(normal(*shape, size=0.05), name)
    return normal(tokens, shape[-1], dtype=dtype), w, values.double()


def swiglu(sums):
    gate, up = sums.chunk(2, -1)
    return F.silu(gate) * up


class ManyTiles(Case):
    def test_ragged_edges_short_teams_and_bands(self):
        def check(name, sizes, adds):
            tokens, rows = (size // SHRINKING for size in sizes[:2])
            x, w, values = operands(tokens, (rows, sizes[2]), name, torch.float16)
            y, residual = poisoned(tokens, rows, dtype=x.dtype), normal(tokens, rows, dtype=x.dtype)
            self.call("qgemm", x=x, w=w, y=y, residual=residual if adds else None)
            self.assert_rows(y, x.double() @ values.T + residual * adds)

        sizes = ((2050, 4200, 768), (4400, 2080, 256), (500, 28672, 512), (120, 70000, 256))
        self.each(check, name=FORMATS, sizes=sizes, adds=(False, True))

    def test_gates(self):
        def check(name, dtype):
            x, w, values = operands(1100 // SHRINKING, (2 * 4128, 512), name, dtype)
            y = poisoned(len(x), 4128, dtype=dtype)
            self.call("qgemm_glu", x=x, w=w, y=y)
            self.assert_rows(y, swiglu(x.double() @ values.T))

        self.each(check, name=FORMATS, dtype=HALVES)

    def test_experts_with_idle_blocks_between_and_after(self):
        def check(name, block):
            owners = ints([0, 0, -1, 2, 1, -1, -1, 1] * 5 + [-1] * 9)
            x, w, values = operands(len(owners) * block, (3, 2048 // SHRINKING, 512), name, torch.float16)
            y = poisoned(len(x), values.shape[1] // 2, dtype=x.dtype)
            self.call("moe_grouped_qswiglu", xs=x, w=w, block_expert=owners, block=block, y=y)
            x, y = (each.unflatten(0, (-1, block)) for each in (x, y))
            used = owners >= 0
            self.assert_rows(y[used], swiglu(x[used].double() @ values[owners[used]].mT))
            self.assertTrue((bits(y[~used]) == 255).all())

        self.each(check, name=FORMATS, block=(1, 8, 16, 128, 200))
