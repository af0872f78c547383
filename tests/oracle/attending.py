"""The definition of attention, and the checks on its results."""

import math

import torch
import torch.nn.functional as F
from checks import Case

SCORINGS = (
    {},
    {"window": 37},
    {"scale": 0.02, "alibi": True},
    {"softcap": 1.5, "sinks": True},
    {"softcap": 50.0, "alibi": True, "window": 1},
    {"scale": 0.0},
)


def with_tensors(scoring, heads):
    tensors = {"alibi": 2 ** (-8 * torch.arange(1, heads + 1) / heads), "sinks": torch.randn(heads)}
    return {name: tensors.get(name, value) for name, value in scoring.items()}


def attend(
    q, k, v, causal=False, window=0, scale=None, softcap=0, alibi=None, sinks=None, present=None, mask=None
):
    """One sequence in fp64. q is [Lq, Hq, D], a mask [Lq, Lk] or [Hq, Lq, Lk], and the lse [Lq, Hq]."""
    group = q.shape[1] // k.shape[1]
    q, k, v = (
        q.double().transpose(0, 1),
        *(x.double().transpose(0, 1).repeat_interleave(group, 0) for x in (k, v)),
    )
    queries, keys = q.shape[1], k.shape[1]
    distance = torch.arange(keys) - (torch.arange(queries)[:, None] + keys - queries)
    hidden = (distance > 0) & causal | (distance <= -window) & (window > 0)
    if present is not None:
        hidden = hidden | ~present
        k, v = (x.masked_fill(~present[:, None], 0) for x in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    products = scale * q @ k.mT
    scores = softcap * torch.tanh(products / softcap) if softcap else products
    if alibi is not None:
        scores = scores + alibi[:, None, None] * distance
    if mask is not None:
        scores, hidden = scores + mask.double().nan_to_num(neginf=0), hidden | mask.isneginf()
    if sinks is not None:
        # A sink is one more key, whose value is zero.
        scores = torch.cat((scores, sinks.double()[:, None, None].expand(-1, queries, 1)), -1)
        hidden, products, k, v = (
            F.pad(hidden, (0, 1)),
            F.pad(products, (0, 1)),
            *(F.pad(x, (0, 0, 0, 1)) for x in (k, v)),
        )
    blind = hidden.all(-1, keepdim=True)
    mask = (scores - products).masked_fill(hidden & ~blind, -math.inf)
    o = F.scaled_dot_product_attention(q, k, v, mask, scale=scale).masked_fill(blind, 0)
    return o.transpose(0, 1), scores.detach().masked_fill(hidden, -math.inf).logsumexp(-1).T


class AttentionCase(Case):
    def assert_attends(self, o, lse, expected):
        self.assert_rows(o, expected[0])
        # An error in lse is a relative error in the sum that it stands for.
        tolerance = 2e-3 if o.dtype == torch.float16 else 1e-2
        torch.testing.assert_close(lse.double(), expected[1], rtol=1e-6, atol=tolerance)
