"""The C API through ctypes, on PyTorch's tensors, for the benchmark and for the tests against PyTorch.

QUIXICORE_LIBRARY names libquixicore.so; by default it is the one in build/.
"""

import ctypes as c
import json
import os
from pathlib import Path
from typing import TypeAlias

import torch

LIBRARY = c.CDLL(
    os.environ.get("QUIXICORE_LIBRARY") or str(Path(__file__).parent / "../build/lib/libquixicore.so")
)
LIBRARY.qc_last_error.restype = LIBRARY.qc_plan_describe.restype = c.c_char_p
LIBRARY.qc_plan_workspace_bytes.restype = c.c_uint64

DTYPES = {
    torch.bool: 1,
    torch.int8: 2,
    torch.uint8: 3,
    torch.int32: 6,
    torch.uint32: 7,
    torch.int64: 8,
    torch.float16: 10,
    torch.bfloat16: 11,
    torch.float32: 12,
    torch.float8_e4m3fn: 14,
    torch.float8_e5m2: 15,
}
FAULT_INDEX, FAULT_VALUE = 1, 2
CONSTANT_WEIGHTS = 1


class Device(c.Structure):
    _fields_ = (("type", c.c_int32), ("ordinal", c.c_int32))

    @classmethod
    def of(cls, device: torch.device) -> "Device":
        return cls(2, device.index or 0) if device.type == "cuda" else cls(1, 0)


class Tensor(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("dtype", c.c_int32),
        ("device", Device),
        ("data", c.c_void_p),
        ("rank", c.c_int32),
        ("shape", c.c_int64 * 8),
        ("strides", c.c_int64 * 8),
    )


class Weights(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("layout", c.c_uint32),
        ("format", c.c_char_p),
        ("device", Device),
        ("data", c.c_void_p),
        ("bytes", c.c_uint64),
        ("experts", c.c_int64),
        ("rows", c.c_int64),
        ("cols", c.c_int64),
        ("planes", c.c_void_p),
        ("plane_count", c.c_uint64),
    )

    @classmethod
    def of(cls, packed: torch.Tensor, name: str, cols: int) -> "Weights":
        """Describes canonical bytes: a row for each row of weights."""
        place = (Device.of(packed.device), packed.data_ptr(), packed.numel())
        return cls(c.sizeof(cls), 0, name.encode(), *place, 1, len(packed), cols)


class Value(c.Union):
    _fields_ = (
        ("integer", c.c_int64),
        ("real", c.c_double),
        ("string", c.c_char_p),
        ("tensor", c.POINTER(Tensor)),
        ("weights", c.POINTER(Weights)),
    )


class Arg(c.Structure):
    _fields_ = (("name", c.c_char_p), ("kind", c.c_int32), ("value", Value))


class Request(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("operation", c.c_char_p),
        ("device", Device),
        ("args", c.POINTER(Arg)),
        ("arg_count", c.c_uint64),
        ("kernel", c.c_char_p),
        ("assume_arch", c.c_int32),
    )


class Launch(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("flags", c.c_uint32),
        ("stream", c.c_void_p),
        ("workspace", c.c_void_p),
        ("workspace_bytes", c.c_uint64),
        ("status", c.c_void_p),
    )


class Refused(Exception):
    pass


def check(status: int) -> None:
    if status != 0:
        raise Refused(LIBRARY.qc_last_error().decode())


REGISTRY = c.c_void_p()
check(LIBRARY.qc_open(None, c.byref(REGISTRY)))


Given: TypeAlias = torch.Tensor | Weights | str | float | int


def argument(name: str, given: Given) -> Arg:
    if isinstance(given, torch.Tensor):
        view = Tensor(c.sizeof(Tensor), DTYPES[given.dtype], Device.of(given.device), given.data_ptr())
        view.rank = given.dim()
        view.shape[: view.rank] = given.shape
        view.strides[: view.rank] = given.stride()
        return Arg(name.encode(), 4, Value(tensor=c.pointer(view)))
    if isinstance(given, Weights):
        return Arg(name.encode(), 5, Value(weights=c.pointer(given)))
    if isinstance(given, str):
        return Arg(name.encode(), 3, Value(string=given.encode()))
    if isinstance(given, float):
        return Arg(name.encode(), 2, Value(real=given))
    return Arg(name.encode(), 1, Value(integer=given))


def packed_weights(dense: torch.Tensor, name: str) -> tuple[Weights, torch.Tensor]:
    """Quantizes and prepares a matrix, or a stack of them. Also gives the values that the result holds."""
    stack = dense.view(-1, *dense.shape[-2:])
    both = []
    for prepared in (0, 1):
        weights = Weights(c.sizeof(Weights), 0, name.encode(), Device.of(dense.device), None, 0, *stack.shape)
        check(LIBRARY.qc_weights_size(REGISTRY, prepared, c.byref(weights)))
        weights.memory = torch.empty(weights.bytes + 256, dtype=torch.uint8, device=dense.device)
        weights.data = -(-weights.memory.data_ptr() // 256) * 256
        both.append(weights)
    decoded = torch.empty_like(stack)
    Call("quantize", dense=stack, w=both[0]).run()
    Call("dequantize", dense=decoded, w=both[0]).run()
    Call("prepare", canonical=both[0], prepared=both[1]).run()
    if dense.is_cuda:
        torch.cuda.synchronize()  # Later runs promise that no work still writes the weights.
    return both[1], decoded.view(dense.shape)


class Call:
    """An operation that is planned from its arguments. Those that are None are left out."""

    def __init__(self, operation: str, **named: Given | None) -> None:
        self.named = {name: given for name, given in named.items() if given is not None}
        tensors = (given for given in self.named.values() if isinstance(given, torch.Tensor))
        self.device = next(tensors, torch.empty(0)).device
        self.flags = 0 if operation in ("quantize", "dequantize", "prepare") else CONSTANT_WEIGHTS
        self.args = (Arg * len(self.named))(*(argument(*pair) for pair in self.named.items()))
        request = Request(
            c.sizeof(Request), 0, operation.encode(), Device.of(self.device), self.args, len(self.args)
        )
        self.plan = c.c_void_p()
        check(LIBRARY.qc_plan_create(REGISTRY, c.byref(request), c.byref(self.plan)))
        self.workspace_bytes = LIBRARY.qc_plan_workspace_bytes(self.plan)
        self.workspace = torch.full((self.workspace_bytes + 256,), 255, dtype=torch.uint8, device=self.device)
        self.status = torch.zeros(1, dtype=torch.int32, device=self.device)

    def run(self) -> None:
        stream = torch.cuda.current_stream().cuda_stream if self.device.type == "cuda" else None
        aligned = -(-self.workspace.data_ptr() // 256) * 256
        launch = Launch(
            c.sizeof(Launch), self.flags, stream, aligned, self.workspace_bytes, self.status.data_ptr()
        )
        check(LIBRARY.qc_run(self.plan, self.args, c.c_uint64(len(self.args)), c.byref(launch)))

    def variant(self) -> str:
        return json.loads(LIBRARY.qc_plan_describe(self.plan))["variant"] or "default"

    def __del__(self) -> None:
        LIBRARY.qc_plan_destroy(getattr(self, "plan", None))
