"""Packed weights as part of a module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .._cutting import expert_of
from .._errors import Error
from .._registry import FORMAT, description, has_kernel
from .._weights import Weights, header_of
from ._as_tensor import TensorLikeModule
from ._dispatch import OnlyBytes, Packed
from ._encoding import Magnitudes, encode
from ._products import decoded, lookup, product

_PLANE = "plane_"
_DECODED_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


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


def _state_of(weights: Weights) -> dict[str, Tensor | None]:
    """By the names that state dicts and pickles have."""
    planes = {_PLANE + name: plane for name, plane in weights.planes.items()}
    return {"data": weights.data, "perm": weights.perm} | planes


def _buffers_of(state: dict[str, Tensor | None]) -> dict[str, Tensor | None]:
    """As with a tensor, the attribute `data` is the values."""
    return {"packed" if name == "data" else name: tensor for name, tensor in state.items()}


class PackedWeight(TensorLikeModule):
    """Holds prepared bytes, and gives canonical ones to state dicts and pickles. Tied modules share one.

    Its `dtype` is that of the parameter that it stands for, and follows the model's casts.
    """

    runs_on: torch.device | None = None  # Set when it is offloaded: the bytes go there for each call.
    activations = "auto"  # See set_activations().
    # For saving: how the dense model has it.
    transposed = False  # Its last axes are [K, N].
    interleaved = False  # Gate and up rows alternate.
    tied_by_model = False  # The model ties its names again when it is loaded.

    def __init__(self, weights: Weights, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.dtype = dtype or torch.get_default_dtype()
        self._hold(
            _in_layout(
                weights if torch.is_tensor(weights.data) else weights.map(torch.as_tensor), prepared=True
            )
        )

    def _hold(self, weights: Weights) -> None:
        self._header, self.shape = weights._header, torch.Size(weights.shape)
        self._plane_names = tuple(weights.planes)
        self._buffers.clear()
        self._buffers.update(_buffers_of(_state_of(weights)))
        self._settle()

    def _settle(self) -> None:
        """Waits for whatever wrote the bytes, so that from now on kernels may read them early."""
        self._constant = False
        if self._bytes.is_cuda:
            with torch.cuda.device(self._bytes.device):
                self._constant = not torch.cuda.is_current_stream_capturing()
                if self._constant:
                    torch.cuda.current_stream().synchronize()
        self._summarize()

    def set_activations(self, activations: str) -> None:
        self.activations = activations
        self._summarize()

    def _summarize(self) -> None:
        # torch.compile checks again, at every step, each value that it read. One text is the cheapest.
        has_only_bytes = self.perm is None and not self._plane_names
        self._summary = (
            " ".join(map(str, (self._constant, self.activations, *self._header))) if has_only_bytes else ""
        )

    @property
    def _bytes(self) -> Tensor:
        return self._buffers["packed"]

    @property
    def perm(self) -> Tensor | None:
        return self._buffers["perm"]

    @property
    def planes(self) -> dict[str, Tensor]:
        return {name: self._buffers[_PLANE + name] for name in self._plane_names}

    @property
    def format(self) -> str:
        return self._header[0]

    @property
    def device(self) -> torch.device:
        return self.runs_on or self._bytes.device

    @property
    def is_cuda(self) -> bool:
        return bool(self.device.type == "cuda")

    @property
    def is_meta(self) -> bool:
        return bool(self._bytes.is_meta)

    @property
    def weights(self) -> Weights:
        """Shares the module's memory."""
        return Weights._of(self._header, tuple(self.shape), self._bytes, self.planes, self.perm)

    def data_ptr(self) -> int:
        return int(self._bytes.data_ptr())

    def operand(self, device: torch.device) -> tuple[Packed, bool]:
        """What a kernel on that device takes, and whether it may be read early."""
        if self.runs_on is None:
            return self, self._constant
        return self.weights.map(lambda tensor: tensor.to(device)), False

    def multiply(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.runs_on is not None:
            return product(x, self.operand(x.device)[0], bias, False, self.activations)
        if not (is_compiling() and self._summary):
            return product(x, self, bias, self._constant, self.activations)
        constant, activations, format, *numbers = self._summary.split()
        return product(
            x, OnlyBytes((format, *map(int, numbers)), self._bytes), bias, constant == "True", activations
        )

    def rows(self, ids: Tensor, dtype: torch.dtype) -> Tensor:
        if self.runs_on is None:
            return lookup(ids, self, dtype)
        # The rows travel, since they are far fewer than the table.
        return lookup(ids.to(self._bytes.device), self, dtype).to(self.runs_on)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        dense = decoded(self.operand(self.device)[0], dtype if dtype in _DECODED_DTYPES else torch.float32)
        return dense.view(self.shape).to(dtype)

    def repack(self, dense: Tensor) -> None:
        """Takes new values, in the same format and act-order."""
        dense = dense.detach() if self.perm is None else dense.detach()[..., self.perm.to(dense.device)]
        importance = None if dense.is_meta else Magnitudes(dense.flatten(0, -2)).guess_importance()
        weights = encode(dense, self.format, importance).map(lambda tensor: tensor.to(self._bytes.device))
        weights.perm = self.perm
        self._take(_in_layout(weights, prepared=True), assign=dense.shape != self.shape)

    def __getitem__(self, index: Any) -> Any:
        """One expert of a stack stays packed."""
        if self.ndim == 2 or not (isinstance(index, int) or (torch.is_tensor(index) and index.ndim == 0)):
            return self._as_tensor("__getitem__", index)
        expert = PackedWeight(expert_of(self.weights, int(index)), self.dtype)
        expert.runs_on = self.runs_on
        expert.set_activations(self.activations)
        return expert

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if function is nn.functional.linear and len(arguments) > 1 and isinstance(arguments[1], cls):
            return arguments[1].multiply(arguments[0], *arguments[2:], **(named or {}))
        return super().__torch_function__(function, types, arguments, named)

    def extra_repr(self) -> str:
        return f"{self.format}, {list(self.shape)}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PackedWeight":
        """The bytes follow a move, but no cast. Viewed as bytes, the planes are cast only by type()."""
        self.dtype = fn(self._bytes.new_empty(0, dtype=self.dtype)).dtype
        probe = fn(self._bytes.new_empty(0))
        move = fn if probe.dtype == torch.uint8 else lambda raw: raw.to(probe.device)
        for name, tensor in self._buffers.items():
            if tensor is not None:
                self._buffers[name] = move(tensor.view(torch.uint8)).view(tensor.dtype)
        for name, parameter in self._parameters.items():
            self._parameters[name] = nn.Parameter(fn(parameter), requires_grad=False)
        self._settle()
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        # Formats of the same size would otherwise load into each other.
        destination[prefix + "format"] = torch.tensor(
            list(self.format.encode()), dtype=torch.uint8, device="cpu"
        )
        for name, tensor in _state_of(_in_layout(self.weights, prepared=False)).items():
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
            assign = local_metadata.get("assign_to_params_buffers", False) or self.is_meta
            self._take(
                loaded.map(
                    lambda tensor: tensor.to(None if assign else self._bytes.device, copy=True)
                ).prepare(),
                assign,
            )
        except Error as error:
            error_msgs.append(f"{prefix.removesuffix('.')}: {error}")

    def _take(self, weights: Weights, assign: bool) -> None:
        def kinds(tensors: dict[str, Tensor | None]) -> dict[str, Any]:
            return {name: None if tensor is None else tensor.dtype for name, tensor in tensors.items()}

        tensors = _buffers_of(_state_of(weights))
        if assign or kinds(tensors) != kinds(self._buffers):
            self._hold(weights)
            return
        for name, tensor in tensors.items():  # In place, so that captured graphs see the new values.
            if tensor is not None:
                self._buffers[name].copy_(tensor)
        self._settle()

    def __getstate__(self) -> dict[str, Any]:
        canonical = _in_layout(self.weights, prepared=False)
        state: dict[str, Any] = super().__getstate__()
        return state | {"_header": canonical._header, "_buffers": _state_of(canonical)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_buffers": _buffers_of(state["_buffers"])})
        self._hold(_in_layout(self.weights, prepared=True))
