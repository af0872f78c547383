"""One case of transformer.py."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from binding import Call
from graph_timing import COLD_BYTES, Launch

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
