"""Packed weights as part of a module."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import Error
from .._frameworks import named_framework
from .._functions import quantize
from .._registry import FORMAT, description, has_kernel
from .._weights import Weights, header_of, new_planes

_PLANE = "plane_"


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


def packed_like(dense: Tensor, format: str, **options: Any) -> Weights:
    if dense.is_meta:
        return empty_weights(format, dense.shape, "meta")
    return quantize(dense, format, **options)


def weights_in_state(own: dict[str, Tensor]) -> Weights:
    """From the entries of one PackedWeight in a state dict, without their prefix."""
    format, data = bytes(own["format"].tolist()).decode(errors="replace"), own["data"]
    block = description(FORMAT, format)
    if data.dim() < 2:
        raise Error(f"packed bytes have a row for each row of weights, but these are {list(data.shape)}")
    sizes = (
        data.shape[-2] * block["block_rows"],
        data.shape[-1] // block["block_bytes"] * block["block_length"],
    )
    planes = {name.removeprefix(_PLANE): plane for name, plane in own.items() if name.startswith(_PLANE)}
    return Weights(format, (*data.shape[:-2], *sizes), data, planes, own.get("perm"))


def _in_layout(weights: Weights, prepared: bool) -> Weights:
    if not weights.data.is_meta:
        return weights.prepare() if prepared else weights.canonical()
    header, stored = header_of(
        weights.format, weights.shape, prepared and has_kernel(weights.format, "prepare")
    )
    return Weights._of(header, weights.shape, weights.data.new_empty(stored), weights.planes, weights.perm)


class PackedWeight(nn.Module):
    """Holds prepared bytes, and gives canonical ones to state dicts and pickles. Tied modules share one."""

    data: Tensor
    perm: Tensor | None

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self._hold(
            _in_layout(
                weights.map(torch.as_tensor) if not torch.is_tensor(weights.data) else weights, prepared=True
            )
        )

    def _hold(self, weights: Weights) -> None:
        self._buffers.clear()
        self._header, self.shape = weights._header, torch.Size(weights.shape)
        self._plane_names = tuple(weights.planes)
        for name, tensor in self._tensors_of(weights).items():
            self.register_buffer(name, tensor)

    @staticmethod
    def _tensors_of(weights: Weights) -> dict[str, Tensor | None]:
        return {"data": weights.data, "perm": weights.perm} | {
            _PLANE + name: plane for name, plane in weights.planes.items()
        }

    @property
    def planes(self) -> dict[str, Tensor]:
        return {name: getattr(self, _PLANE + name) for name in self._plane_names}

    @property
    def format(self) -> str:
        return self._header[0]

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8

    @property
    def weights(self) -> Weights:
        """Shares the module's memory."""
        return Weights._of(self._header, tuple(self.shape), self.data, self.planes, self.perm)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        dense: Tensor = self.weights.dequantize(dtype)
        return dense

    def extra_repr(self) -> str:
        return f"{self.format}, {list(self.shape)}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PackedWeight":
        """Follows a move, but no cast. As bytes the planes are safe from half(); only type() casts those."""
        probe = fn(self.data.new_empty(0))
        move = fn if probe.dtype == torch.uint8 else lambda raw: raw.to(probe.device)
        for name, tensor in self._buffers.items():
            if tensor is not None:
                self._buffers[name] = move(tensor.view(torch.uint8)).view(tensor.dtype)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        # Formats of the same size would otherwise load into each other.
        destination[prefix + "format"] = torch.tensor(
            list(self.format.encode()), dtype=torch.uint8, device="cpu"
        )
        for name, tensor in self._tensors_of(_in_layout(self.weights, prepared=False)).items():
            if tensor is not None:
                destination[prefix + name] = tensor

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        unexpected_keys += [
            prefix + name
            for name in own
            if name not in ("format", "data", "perm") and not name.startswith(_PLANE)
        ]
        if missing := [prefix + name for name in ("format", "data") if name not in own]:
            missing_keys += missing
            return
        try:
            loaded = weights_in_state(own)
            if (loaded.format, loaded.shape) != (self.format, self.shape):
                raise Error(
                    f"the state dict has {loaded.format}, {list(loaded.shape)}, not {self.extra_repr()}"
                )
            assign = local_metadata.get("assign_to_params_buffers", False) or self.data.is_meta
            self._take(
                loaded.map(lambda tensor: tensor.to(None if assign else self.device, copy=True)).prepare(),
                assign,
            )
        except Error as error:
            error_msgs.append(f"{prefix.removesuffix('.')}: {error}")

    def _take(self, weights: Weights, assign: bool) -> None:
        def kinds(tensors: dict[str, Tensor | None]) -> dict[str, Any]:
            return {name: None if tensor is None else tensor.dtype for name, tensor in tensors.items()}

        tensors = self._tensors_of(weights)
        if assign or kinds(tensors) != kinds(self._buffers):
            self._hold(weights)
            return
        for name, tensor in tensors.items():  # In place, so that captured graphs see the new values.
            if tensor is not None:
                getattr(self, name).copy_(tensor)

    def __getstate__(self) -> dict[str, Any]:
        canonical = _in_layout(self.weights, prepared=False)
        state: dict[str, Any] = super().__getstate__()
        return state | {"_header": canonical._header, "_buffers": self._tensors_of(canonical)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._hold(_in_layout(self.weights, prepared=True))
