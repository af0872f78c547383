"""Notices where a model multiplies by its matrices, whichever module does it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._slots import Slot

# The place of the input among each function's arguments. The weights follow it.
_PRODUCTS = {nn.functional.linear: 0, torch.addmm: 1, torch.bmm: 0, torch.matmul: 0, Tensor.matmul: 0}


class ProductWatcher(TorchFunctionMode):
    """Calls `product` in place of each product with one of `slots`, or with one of its experts."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        super().__init__()
        self.slots = slots

    def product(self, slot: Slot, expert: int | None, x: Tensor, multiply: Callable[[], Tensor]) -> Tensor:
        """Without an expert, x is [E, tokens, K], for the whole stack."""
        raise NotImplementedError

    def find(self, weights: Tensor) -> tuple[Slot, int | None] | None:
        """By address, since a model may pass a view. Offloading moves parameters, so none is remembered."""
        for slot in self.slots:
            own = getattr(slot.module, slot.attribute)
            offset = (weights.data_ptr() - own.data_ptr()) // own.element_size()
            if own.device != weights.device or not 0 <= offset < own.numel():
                continue
            if own.dim() == 2:
                return slot, 0
            return slot, None if weights.dim() == 3 else offset // own.stride(0)
        return None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def call() -> Any:
            return function(*args, **(kwargs or {}))

        place = _PRODUCTS.get(function, len(args))
        found = self.find(args[place + 1]) if place + 1 < len(args) else None
        if found is None or args[place].shape[-1] != found[0].shape[-1]:
            return call()
        return self.product(*found, args[place], call)


@contextmanager
def plain_inference(model: nn.Module) -> Iterator[None]:
    """No dropout, and a product for each expert in place of transformers' grouped ones."""
    modes = {module: module.training for module in model.modules()}
    configs = [module.config for module in modes if hasattr(module, "is_transposed")]
    ways = [(config, config._experts_implementation) for config in configs]
    model.eval()
    for config in configs:
        config._experts_implementation_internal = "eager"
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
        for config, way in ways:
            config._experts_implementation_internal = way
