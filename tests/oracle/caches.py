"""Paged caches for the tests. The weight formats' own plugins pack and unpack their rows."""

import torch
from checks import E4M3, divided, encoded, poisoned

from bench.method.calls import Call, weights_in

BLOCK_BYTES = {"q8_0": 34, "q4_0": 18, "fp8_e4m3": 34}
KV_FORMATS = ("auto", "fp8", *BLOCK_BYTES)


def convert(operation, name, dense, packed):
    rows = dense.flatten(0, -2)
    Call(operation, dense=rows, w=weights_in(packed.flatten(0, -2), name, dense.shape[-1])).run()


def stored(x, name, scale=None):
    """x is [..., H, D], and so is the result unless it is packed."""
    if name in ("auto", "fp8"):
        return x if name == "auto" else encoded(divided(x, scale[:, None]), E4M3)
    packed = poisoned(*x.shape[:-1], x.shape[-1] // 32 * BLOCK_BYTES[name], dtype=torch.uint8)
    convert("quantize", name, x.contiguous(), packed)
    return packed


def decoded(rows, name, scale=None):
    if name in ("auto", "fp8"):
        return rows.float() * (scale[:, None] if name == "fp8" else 1)
    dense = poisoned(*rows.shape[:-1], rows.shape[-1] // BLOCK_BYTES[name] * 32)
    convert("dequantize", name, dense, rows.contiguous())
    return dense


def head_scales(name, heads):
    """Of keys, for each head, and of values, for all."""
    return (torch.rand(heads) * 0.02 + 0.01, torch.tensor([0.015])) if name == "fp8" else (None, None)


class Pages:
    """Sequences of those lengths, in shuffled pages."""

    def __init__(self, lengths, rows):
        self.rows = rows
        widest = -(-max(lengths) // rows) + 1
        self.count = len(lengths) * widest
        self.table = torch.randperm(self.count).int().view(-1, widest)
        tokens = [torch.arange(length) for length in lengths]
        self.slots = [
            ids[own // rows].long() * rows + own % rows for ids, own in zip(self.table, tokens, strict=True)
        ]
        self.all_slots = torch.cat(self.slots)

    def holding(self, rows):
        """A cache with those rows in the sequences' slots, and NaN in all others."""
        cache = poisoned(self.count * self.rows, *rows.shape[1:], dtype=rows.dtype)
        cache.view(torch.uint8)[self.all_slots] = rows.contiguous().view(torch.uint8)
        return cache.unflatten(0, (self.count, self.rows))

    def read(self, cache):
        return cache.flatten(0, 1).view(torch.uint8)[self.all_slots].view(cache.dtype)
