"""Encodes a model's dense matrices, as `quixi quantize` does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _native
from .._frameworks import named_framework
from .._functions import encode_with_planes
from .._registry import has_kernel
from .._weights import Weights, header_of, new_planes

_WEIGHTS_AT_ONCE, _MOST_PARTS = 1 << 18, 32


def empty_weights(format: str, shape: Sequence[int], device: torch.device | str | None) -> Weights:
    """Zeros, to be replaced from a state dict."""
    header, stored = header_of(format, shape, prepared=has_kernel(format, "prepare"))
    dtype = named_framework("torch").dtype
    planes = {
        name: torch.zeros(own, dtype=dtype(kind), device=device)
        for name, (own, kind) in new_planes(format, shape).items()
    }
    return Weights._of(
        header, tuple(shape), torch.zeros(stored, dtype=torch.uint8, device=device), planes, None
    )


def encode(
    dense: Tensor,
    format: str,
    importance: Tensor | None = None,
    search: bool = False,
    tensor_scale: bool = True,
) -> Weights:
    """Gives canonical weights where the values are, by way of the CPU if only that has the encoder."""
    if dense.is_meta:
        return empty_weights(format, dense.shape, "meta")
    source = dense if has_kernel(format, "quantize", dense.device.type) else dense.cpu()
    if importance is not None:
        importance = importance.detach().to(source.device, torch.float32)
    planes = new_planes(format, source.shape, tensor_scale)
    weights = encode_with_planes(source, format, planes, importance, search)
    return weights.map(lambda tensor: tensor.to(dense.device))


class Magnitudes:
    """Of a matrix: each column's peak, and the RMS."""

    def __init__(self, dense: Tensor) -> None:
        # Squares need f64's range, so the rows pass through one small buffer.
        parts = dense.detach().split(max(1, _WEIGHTS_AT_ONCE // dense.shape[1], len(dense) // _MOST_PARTS))
        buffer = dense.new_empty(parts[0].shape, dtype=torch.float64)
        peaks, squares = buffer.new_zeros(dense.shape[1]), buffer.new_zeros(())
        for part in parts:
            sizes = buffer[: len(part)].copy_(part).abs_()
            torch.maximum(peaks, sizes.amax(0), out=peaks)
            squares += sizes.square_().sum()
        self.column_peaks: list[float] = peaks.tolist()
        self.rms: float = (squares.item() / dense.numel()) ** 0.5

    def guess_importance(self) -> Tensor | None:
        guess = _native.guess_importance(self.column_peaks, self.rms)
        return torch.tensor(guess) if guess else None
