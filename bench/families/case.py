"""One case of a family."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from bench.method.calls import Call
from bench.method.timing import COLD_BYTES, Launch

MOST_COPIES = 32


@dataclass
class Work:
    calls: list[Call]  # each on its own copy of the large tensors
    results: Callable[[], tuple[torch.Tensor, torch.Tensor]]  # of the first call: ours, and the expected
    references: dict[str, Launch] = field(default_factory=dict)
    bytes: int = 0
    flops: int = 0
    tolerance: float = 0  # for a result that is quantized


@dataclass
class Case:
    kernel: str
    shape: dict[str, int]
    make: Callable[[], Work]
    settings: str = ""


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def cold_copies(size: int) -> int:
    return min(MOST_COPIES, COLD_BYTES // size + 1)


def copy_of(size: int) -> Launch:
    """Reads and writes that many bytes in all."""
    # Whole pages, since a copy is slower at other offsets.
    buffers = torch.zeros(cold_copies(size), 2, size // 8192 * 1024, dtype=torch.int32)
    return lambda index: buffers[index % len(buffers), 0].copy_(buffers[index % len(buffers), 1])


Tensors = dict[str, Any]
Form = Callable[[Tensors], Any]


def widened(named: Tensors) -> Tensors:
    return {
        name: tensor.float() if getattr(tensor, "dtype", None) == torch.bfloat16 else tensor
        for name, tensor in named.items()
    }


def work_of(
    kernel: str,
    arguments: Callable[[], Tensors],
    result: str,
    expected: Form,
    peers: dict[str, Form],
    flops: int = 0,
    rewritten: tuple[str, ...] = (),
) -> Work:
    """`expected` gets the arguments in f32. Work without `flops` is timed beside a copy of its bytes."""
    first = arguments()
    size = sum(each.nbytes for each in first.values() if isinstance(each, torch.Tensor))
    copies = [first, *(arguments() for _ in range(cold_copies(size) - 1))]
    wanted = expected(widened(first))

    def launch_of(peer: Form) -> Launch:
        return lambda index: peer(copies[index % len(copies)])

    references = {name: launch_of(peer) for name, peer in peers.items()}
    moved = 0 if flops else size + sum(first[name].nbytes for name in rewritten)
    references |= {"copy": copy_of(moved)} if moved else {}
    calls = [Call(kernel, **each) for each in copies]
    return Work(
        calls, lambda: (torch.atleast_2d(first[result]), torch.atleast_2d(wanted)), references, moved, flops
    )
