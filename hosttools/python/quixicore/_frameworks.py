"""What differs between NumPy, CuPy and PyTorch. The last two are imported only when needed."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy

from . import _native
from ._errors import Error

Array: TypeAlias = Any
Gpu: TypeAlias = int | None  # None is the CPU.

DTYPE_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}


def dtype_name(dtype: Any) -> str:
    """Ours, of a framework's dtype or of a name."""
    word = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return next((ours for ours, theirs in DTYPE_NAMES.items() if word == theirs), word)


class Framework:
    """NumPy, on which the others are modelled. It also stands for any other array that offers DLPack."""

    name = "NumPy"
    # For the native module, in a library with autograd.
    is_watched: Callable[[], bool] | None = None
    mark_written: Callable[[Sequence[Array]], None] | None = None

    def __init__(self) -> None:
        self.module: Any = numpy

    @staticmethod
    def export(array: Array) -> object:
        try:
            return array.__dlpack__(max_version=(1, 0))  # Only this version can say "read-only".
        except TypeError:
            return array.__dlpack__()

    def dtype(self, name: str) -> Any:
        dtype = getattr(self.module, "bool_" if name == "bool" else DTYPE_NAMES.get(name, ""), None)
        if dtype is None:
            raise Error(f"{self.name} has no dtype {name}")
        return dtype

    def allocator(self, shape: Sequence[int], dtype: str, gpu: Gpu) -> Callable[[], Array]:
        if gpu is not None:
            self.stream(gpu)
        return partial(numpy.empty, shape, self.dtype(dtype))

    def stream(self, gpu: int) -> int:
        raise Error("an array on a GPU must be PyTorch's or CuPy's, so that its stream is known")

    def is_capturing(self, gpu: int) -> bool:
        return False

    def synchronize(self, gpu: int) -> None:
        """Waits for every stream of the GPU."""

    def contiguous(self, array: Array) -> Array:
        return self.module.ascontiguousarray(array)

    def contiguous_copy(self, array: Array) -> Array:
        return array.copy(order="C")

    def to_bytes(self, array: Array) -> Array:
        """As a flat NumPy array."""
        return numpy.ascontiguousarray(array).reshape(-1).view(numpy.uint8)

    def from_bytes(self, raw: Array, dtype: str, shape: Sequence[int], gpu: Gpu = None) -> Array:
        if dtype == "bf16":  # NumPy has no such dtype, and f32 holds it exactly.
            return (raw.view(numpy.uint16).astype(numpy.uint32) << 16).view(numpy.float32).reshape(shape)
        return raw.view(self.dtype(dtype)).reshape(shape)


class CuPy(Framework):
    name = "CuPy"

    def __init__(self) -> None:
        self.module = import_module("cupy")

    @staticmethod
    def export(array: Array) -> object:
        return array.__dlpack__(stream=-1)  # No synchronisation: the work goes on CuPy's own current stream.

    def on(self, gpu: Gpu, work: Callable[..., Any], *arguments: Any) -> Any:
        if gpu == self.module.cuda.runtime.getDevice():
            return work(*arguments)
        with self.module.cuda.Device(gpu):
            return work(*arguments)

    def allocator(self, shape: Sequence[int], dtype: str, gpu: Gpu) -> Callable[[], Array]:
        return partial(self.on, gpu, self.module.empty, shape, self.dtype(dtype))

    def stream(self, gpu: int) -> int:
        return int(self.on(gpu, self.module.cuda.get_current_stream).ptr)

    def is_capturing(self, gpu: int) -> bool:
        return bool(self.on(gpu, self.module.cuda.get_current_stream).is_capturing())

    def synchronize(self, gpu: int) -> None:
        self.on(gpu, self.module.cuda.runtime.deviceSynchronize)

    def to_bytes(self, array: Array) -> Array:
        return super().to_bytes(array.get())

    def from_bytes(self, raw: Array, dtype: str, shape: Sequence[int], gpu: Gpu = None) -> Array:
        return self.on(gpu, self.module.asarray, super().from_bytes(raw, dtype, shape))


class PyTorch(Framework):
    name = "PyTorch"

    def __init__(self) -> None:
        self.module = import_module("torch")
        # __dlpack__ is many times slower, and refuses a tensor that has a gradient.
        self.export = import_module("torch.utils.dlpack").to_dlpack  # type: ignore[method-assign]
        tracing = import_module("quixicore._tracing")
        self.is_watched, self.refuse_if_traced = tracing.is_watched, tracing.refuse_if_traced
        self.mark_written = self.module.autograd.graph.increment_version

    def device(self, gpu: Gpu) -> Any:
        return self.module.device("cpu") if gpu is None else self.module.device("cuda", gpu)

    def dtype(self, name: str) -> Any:
        return self.module.bool if name == "bool" else super().dtype(name)

    def allocator(self, shape: Sequence[int], dtype: str, gpu: Gpu) -> Callable[[], Array]:
        # torch.empty takes half as long again to parse its arguments. The prototype holds no memory.
        prototype = self.module.empty(0, dtype=self.dtype(dtype), device=self.device(gpu))
        strides = tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))
        return partial(prototype.new_empty_strided, tuple(shape), strides)

    def stream(self, gpu: int) -> int:
        return int(self.module.cuda.current_stream(gpu).cuda_stream)

    def is_capturing(self, gpu: int) -> bool:
        with self.module.cuda.device(gpu):
            return bool(self.module.cuda.is_current_stream_capturing())

    def synchronize(self, gpu: int) -> None:
        self.module.cuda.synchronize(gpu)

    def contiguous(self, array: Array) -> Array:
        return array.detach().contiguous()

    def contiguous_copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=self.module.contiguous_format)

    def to_bytes(self, array: Array) -> Array:
        return self.contiguous_copy(array.cpu()).reshape(-1).view(self.module.uint8).numpy()

    def from_bytes(self, raw: Array, dtype: str, shape: Sequence[int], gpu: Gpu = None) -> Array:
        if raw.size == 0:
            return self.allocator(shape, dtype, gpu)()
        return self.module.from_numpy(raw).view(self.dtype(dtype)).reshape(tuple(shape)).to(self.device(gpu))


@cache
def named_framework(name: str) -> Framework:
    kinds = {"numpy": Framework, "cupy": CuPy, "torch": PyTorch}
    if name not in kinds:
        raise Error(f"unknown framework {name!r}; choose from {', '.join(kinds)}")
    return kinds[name]()


def find_framework(array: object) -> Framework | None:
    for name, class_name in (("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(array, getattr(sys.modules.get(name), class_name, ())):
            return named_framework(name)
    return named_framework("numpy") if hasattr(type(array), "__dlpack__") else None


def framework_of(array: object) -> Framework:
    framework = find_framework(array)
    if framework is None:
        raise TypeError(f"expected a NumPy, PyTorch or CuPy array, not {type(array).__name__}")
    return framework


def dtype_of(array: Array) -> str:
    return _native.locate(array)[0]


def gpu_of(array: Array) -> Gpu:
    return _native.locate(array)[1]


def empty_beside(array: Array, shape: Sequence[int], dtype: str) -> Array:
    return framework_of(array).allocator(shape, dtype, gpu_of(array))()


def copy_beside(array: Array, values: Array) -> Array:
    """Takes a NumPy array to the other's framework and device."""
    raw = named_framework("numpy").to_bytes(values)
    return framework_of(array).from_bytes(raw, dtype_of(values), values.shape, gpu_of(array))
