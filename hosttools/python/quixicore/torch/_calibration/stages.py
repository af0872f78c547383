"""Runs a model a block at a time, so that only one block's weights and statistics need room at once.

Blocks hand each other masks, rotations and states in their own ways. So each batch runs the model's own
`forward`, in a thread that waits before every block. Only one thread runs at a time.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor, nn

from .._slots import Slot
from .products import plain_inference
from .statistics import Collector, Inputs, ReachedHead

_MOST_BATCHES = 16


def tensors_of(module: nn.Module) -> set[Tensor]:
    return {*module.parameters(), *module.buffers()}


@contextmanager
def working_on(tensors: Iterable[Tensor], device: torch.device | None) -> Iterator[None]:
    """Lends them to the device, if there is one, in a dtype that is quick there and does not overflow."""
    stored = {tensor: tensor.data for tensor in tensors} if device is not None else {}
    wide = torch.bfloat16 if device is not None and device.type == "cuda" else torch.float32
    try:
        for tensor, data in stored.items():
            tensor.data = data.to(device, wide if data.dtype in (torch.float16, torch.bfloat16) else None)
        yield
    finally:
        for tensor, data in stored.items():
            tensor.data = data


class _Pass(threading.Thread):
    """One batch's way through the model."""

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.work = work
        self.next_block: int | None = None
        self._goes_on: SimpleQueue[bool] = SimpleQueue()
        self._reports: SimpleQueue[Any] = SimpleQueue()

    def run(self) -> None:
        try:
            self.wait_before(None)
            self.work()
            self._reports.put(None)
        except BaseException as error:
            self._reports.put(error)

    def wait_before(self, block: int | None) -> None:
        if block is not None:
            self._reports.put(block)
        if not self._goes_on.get():
            raise GeneratorExit

    def advance(self) -> None:
        self._goes_on.put(True)
        if isinstance(report := self._reports.get(), BaseException):
            raise report
        self.next_block = report

    def close(self) -> None:
        self._goes_on.put(False)
        self.join()


def _wait_before(block: int, *_: Any) -> None:
    if isinstance(thread := threading.current_thread(), _Pass):
        thread.wait_before(block)


def _find_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists."""
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _find_blocks(child)


def _run(model: nn.Module, collector: Collector, batch: Mapping[str, Any]) -> None:
    with torch.no_grad(), suppress(ReachedHead), collector:
        model(**batch)


def _batches(model: nn.Module, samples: Mapping[str, Tensor]) -> Iterator[dict[str, Any]]:
    home = next(model.parameters()).device
    settings = {"use_cache": False} if getattr(model, "can_generate", bool)() else {}
    for parts in zip(*(each.chunk(_MOST_BATCHES) for each in samples.values()), strict=True):
        placed = (part if home.type == "meta" else part.to(home) for part in parts)
        yield dict(zip(samples, placed, strict=True)) | settings


def stages(
    model: nn.Module, slots: Sequence[Slot], samples: Mapping[str, Tensor], device: torch.device | None = None
) -> Iterator[dict[Slot, Inputs]]:
    """The inputs of each block's slots, and then of the others. One that no product took is left out.

    samples: the model's arguments, with a sequence in each row.
    device: where to run, if not where the model is. A block stays there until the next is asked for.
    """
    blocks = list(dict.fromkeys(_find_blocks(model)))
    owners = {module: place for place, block in enumerate(blocks) for module in block.modules()}
    by_block: dict[int | None, list[Slot]] = {place: [] for place in (None, *range(len(blocks)))}
    for slot in slots:
        by_block[owners.get(slot.module)].append(slot)
    others = by_block[None]
    collector = Collector(others, getattr(model, "get_output_embeddings", lambda: None)())
    with ExitStack() as stack:
        stack.enter_context(plain_inference(model))
        stack.enter_context(working_on(tensors_of(model).difference(*map(tensors_of, blocks)), device))
        for place, block in enumerate(blocks):
            stack.callback(block.register_forward_pre_hook(partial(_wait_before, place)).remove)
        passes = [_Pass(partial(_run, model, collector, batch)) for batch in _batches(model, samples)]
        for each in passes:
            each.start()
            stack.callback(each.close)
            each.advance()
        while waiting := {each.next_block for each in passes if each.next_block is not None}:
            place = min(waiting)
            own = by_block.pop(place, [])  # A block that runs again has been rounded by then.
            collector.slots = [*own, *others]
            with working_on(tensors_of(blocks[place]), device):
                for each in (each for each in passes if each.next_block == place):
                    each.advance()
                yield collector.take(own)
        yield collector.take(others)
