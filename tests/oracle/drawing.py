"""The contract's random numbers and filters, replayed in PyTorch."""

import math

import torch

MASK = 0xFFFFFFFF


def random_bits(seed, a, b):
    x = (seed * 0x9E3779B9 & MASK) + (a * 0x85EBCA77 & MASK) + (b * 0xC2B2AE3D & MASK) & MASK
    x = (x ^ x >> 16) * 0x7FEB352D & MASK
    x = (x ^ x >> 15) * 0x846CA68B & MASK
    return x ^ x >> 16


def uniform(seed, a, b):
    return (random_bits(seed, a, b) >> 8) / 2**24


def gumbel(seed, a, count):
    return -(-uniform(seed, a, torch.arange(count)).double().clamp_min(1e-20).log()).log()


def keep_share(y, rank, share):
    """Masks all but those that rank highest, up to that share of the mass. Ties stay together."""
    ranks, order = rank.sort(descending=True)
    reached = (y.softmax(0)[order].cumsum(0) >= share).nonzero()
    return y.masked_fill(rank < ranks[reached[0, 0]], -math.inf) if len(reached) else y


def filtered(y, top_k=0, top_p=1.0, min_p=0.0, typical_p=1.0):
    y = y.double().clone()
    if top_k:
        y[y.sort(descending=True, stable=True).indices[top_k:]] = -math.inf
    if top_p < 1:
        y = keep_share(y, y, top_p)
    y[y.softmax(0) < min_p * y.softmax(0).max()] = -math.inf
    if typical_p < 1:
        entropy = torch.special.entr(y.softmax(0)).sum()
        y = keep_share(y, -(y.log_softmax(0) + entropy).abs(), typical_p)
    return y


def draw(logits, seed, counter, temperature=1.0, **filters):
    y = filtered(logits.float() * (1 / torch.tensor(temperature)), **filters)
    return (y + gumbel(seed, counter, len(y))).argmax().item()


def chi_square_z(tokens, probabilities):
    """In standard deviations above its mean. A token without mass makes it infinite."""
    counts = torch.bincount(tokens.long(), minlength=len(probabilities)).double()
    expected = probabilities.double() * len(tokens)
    if counts[expected == 0].sum() > 0:
        return math.inf
    freedom = (expected > 0).sum().item() - 1
    return (((counts - expected).square() / expected)[expected > 0].sum().item() - freedom) / math.sqrt(
        2 * freedom
    )
