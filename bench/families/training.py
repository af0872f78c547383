"""AdamW, cross-entropy, dropout and the Hadamard transform, beside a copy of as many bytes and PyTorch."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

from bench.families.case import Case, Form, Tensors, Work, normal, work_of


def adamw(tokens: int, length: int) -> Work:
    count = tokens * length

    def arguments() -> Tensors:
        moments = {"m": torch.randn(count), "v": torch.rand(count) + 1}
        return {"param": normal(count), "grad": normal(count), "lr": 0.5, "step": 10**6} | moments

    def stepped(t: Tensors) -> torch.Tensor:
        m, v = t["m"].lerp(t["grad"].float(), 0.1), t["v"].lerp(t["grad"].float().square(), 0.001)
        return t["param"] - t["lr"] * m / (v.sqrt() + 1e-8)

    return work_of("adamw", arguments, "param", stepped, {"torch": stepped}, rewritten=("param", "m", "v"))


def classes(tokens: int, length: int) -> Tensors:
    return {"logits": normal(tokens, length), "target": torch.randint(length, (tokens,))}


def cross_entropy(tokens: int, length: int) -> Work:
    def loss(t: Tensors) -> torch.Tensor:
        return F.cross_entropy(t["logits"], t["target"], reduction="none")

    def arguments() -> Tensors:
        return classes(tokens, length) | {"loss": torch.empty(tokens)}

    return work_of("cross_entropy", arguments, "loss", loss, {"torch": loss})


def cross_entropy_backward(tokens: int, length: int) -> Work:
    def arguments() -> Tensors:
        named = classes(tokens, length) | {"dloss": torch.rand(tokens) + 1, "dlogits": normal(tokens, length)}
        return named | {"lse": named["logits"].float().logsumexp(-1)}

    def gradient(t: Tensors) -> torch.Tensor:
        slopes = t["logits"].softmax(-1)
        slopes.scatter_add_(1, t["target"][:, None], -torch.ones_like(slopes[:, :1]))
        return slopes.mul_(t["dloss"][:, None])

    return work_of("cross_entropy_backward", arguments, "dlogits", gradient, {"torch": gradient})


def dropout(tokens: int, length: int) -> Work:
    def arguments() -> Tensors:
        return {"x": normal(tokens, length), "y": normal(tokens, length), "p": 0.25}

    peers: dict[str, Form] = {"torch": lambda t: F.dropout(t["x"], t["p"])}
    work = work_of("dropout", arguments, "y", lambda t: t["x"] / 0.75, peers)
    y, scaled = work.results()
    # tests/oracle checks the mask itself.
    work.results = lambda: (y, scaled * (y != 0) * (abs(y.eq(0).float().mean() - 0.25) < 0.01))
    return work


def hadamard(tokens: int, length: int) -> Work:
    matrix = torch.ones(1, 1)
    while len(matrix) < length:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    matrix /= length**0.5
    narrow = matrix.bfloat16()

    def arguments() -> Tensors:
        return {"x": normal(tokens, length), "y": normal(tokens, length)}

    return work_of(
        "hadamard", arguments, "y", lambda t: t["x"] @ matrix, {"torch": lambda t: t["x"] @ narrow}
    )


def cases(divisor: int = 1) -> Iterator[Case]:
    """A test divides the count of rows."""
    for make, tokens, length in (
        (adamw, 8192, 8192),
        (cross_entropy, 4096, 128256),
        (cross_entropy_backward, 4096, 128256),
        (dropout, 8192, 8192),
        (hadamard, 262144, 128),
    ):
        yield Case(
            make.__name__, {"T": tokens // divisor, "D": length}, partial(make, tokens // divisor, length)
        )
