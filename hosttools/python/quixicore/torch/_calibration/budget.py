"""Shares a number of bytes among matrices, by what each format would do to the model's output.

To second order, an error e in a row adds g e H eᵀ / 2 to the KL. H is the mean of xᵀx over the inputs. g is
the mean square of the gradient at that row's output, for next tokens that the model draws itself.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .._slots import Slot
from .products import ProductWatcher, plain_inference
from .rounding import Rounder, best_encoding
from .statistics import Inputs

_ROWS_TRIED = 32
# The bytes and the harm of each format.
Options: TypeAlias = Mapping[str, tuple[int, float]]


class Sensitivities(ProductWatcher):
    """For each slot, the sum over rows of g times the mean square weight. Only their ratios matter."""

    def __init__(self, model: Any, slots: Sequence[Slot], sequences: Tensor) -> None:
        super().__init__(slots)
        self.of_products: dict[Slot, float] = defaultdict(float)
        self.of_lookups: dict[Slot, float] = defaultdict(float)
        self._squares: dict[tuple[Slot, int | None], Tensor] = {}
        tables = {each.module: slot for slot in slots for each in slot.sharers}
        generator = torch.Generator(model.device).manual_seed(0)
        with plain_inference(model), torch.enable_grad(), ExitStack() as hooks:
            for module in (each for each in model.modules() if isinstance(each, nn.Embedding)):
                hooks.callback(
                    module.register_forward_hook(partial(self._look_up, tables.get(module))).remove
                )
            for ids in sequences.to(model.device):
                with self:
                    logits = model(ids[None], use_cache=False).logits[0].float()
                drawn = logits.detach().softmax(-1).multinomial(1, generator=generator)[:, 0]
                nn.functional.cross_entropy(logits, drawn, reduction="sum").backward()
        for (slot, expert), squares in self._squares.items():
            values = slot.value() if expert is None or len(slot.shape) == 2 else slot.value()[expert]
            norms = torch.linalg.vector_norm(values, dim=-1, dtype=torch.float32)
            self.of_products[slot] += (squares * norms.square()).sum().item() / slot.shape[-1]

    def _look_up(self, slot: Slot | None, _module: nn.Module, _arguments: Any, rows: Any) -> Any:
        if not isinstance(rows, Tensor):
            return rows
        sizes = rows.detach().float().square().mean(-1, keepdim=True)

        def add(gradient: Tensor) -> None:
            if slot is not None:
                self.of_lookups[slot] += (gradient.float().square() * sizes).sum().item()

        rows.requires_grad_().register_hook(add)
        return rows.clone()  # A model may change it in place.

    def product(self, slot: Slot, expert: int | None, x: Tensor, multiply: Callable[[], Tensor]) -> Tensor:
        def add(gradient: Tensor) -> None:
            squares = gradient.float().square()
            squares = squares.sum(1) if expert is None else squares.reshape(-1, slot.shape[-2]).sum(0)
            self._squares[slot, expert] = squares + self._squares.get((slot, expert), 0)

        y = multiply()
        if y.requires_grad and y.shape[-1] == slot.shape[-2]:
            y.register_hook(add)
        return y


def some_rows(matrix: Tensor) -> Tensor:
    count = min(_ROWS_TRIED, len(matrix))
    return matrix[torch.arange(count) * len(matrix) // count].float()


def relative_error(rows: Tensor, format: str, tensor_scale: bool) -> float:
    errors = rows - best_encoding(rows, format, None, tensor_scale).dequantize()
    return float(errors.square().sum() / rows.square().sum().clamp_min(1e-30))


def harms(
    slot: Slot, inputs: Inputs, sensitivities: Sensitivities, formats: Sequence[str], tensor_scale: bool
) -> dict[str, float]:
    """Some rows are rounded in each format. The busiest expert stands for its stack."""
    expert = max(inputs.experts, key=lambda index: inputs.of(index).count)
    rows = some_rows(slot.value()[expert] if len(slot.shape) == 3 else slot.value())
    rounder, size = Rounder(inputs.hessian(expert), tensor_scale), rows.square().mean().clamp_min(1e-30)
    found = {}
    for format in formats:
        errors = rows - rounder.round(rows, format).dequantize()
        in_products = sensitivities.of_products[slot] * (errors @ rounder.hessian * errors).sum(1).mean()
        found[format] = float((in_products + sensitivities.of_lookups[slot] * errors.square().mean()) / size)
    return found


def allot(items: Sequence[Options], room: float) -> list[str]:
    """Starts each item at its smallest, and then always buys the step that saves most harm for its bytes."""
    chosen = [min(options, key=options.__getitem__) for options in items]
    room -= sum(options[format][0] for options, format in zip(items, chosen, strict=True))
    steps: list[tuple[float, int, str]] = []

    def offer(item: int) -> None:
        size, harm = items[item][chosen[item]]
        better = [
            ((own_harm - harm) / max(own_size - size, 1), item, format)
            for format, (own_size, own_harm) in items[item].items()
            if own_harm < harm and own_size - size <= room
        ]
        if better:
            heapq.heappush(steps, min(better))

    for item in range(len(items)):
        offer(item)
    while steps:
        _, item, format = heapq.heappop(steps)
        if (price := items[item][format][0] - items[item][chosen[item]][0]) <= room:
            room, chosen[item] = room - price, format
        offer(item)
    return chosen
