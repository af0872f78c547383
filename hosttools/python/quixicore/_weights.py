"""Packed weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy

from ._errors import Error
from ._frameworks import Array, copy_beside, dtype_name, dtype_of, empty_beside, framework_of
from ._operations import ops
from ._registry import FORMAT, description, has_kernel, registry

CANONICAL = 0
# The format, the layout's tag, and the experts, rows and columns: what the native module reads.
Header: TypeAlias = tuple[str, int, int, int, int]
# The shape and dtype of each plane.
PlaneShapes: TypeAlias = dict[str, tuple[tuple[int, ...], str]]


def header_of(format: str, shape: Sequence[int], prepared: bool) -> tuple[Header, tuple[int, ...]]:
    """Also gives the shape of the bytes."""
    if len(shape) not in (2, 3):
        raise Error(f"weights are [N, K] or [E, N, K], not {list(shape)}")
    described = description(FORMAT, format)
    experts, (rows, cols) = math.prod(shape[:-2]), shape[-2:]
    size, layout = registry().storage(format, experts, rows, cols, prepared)
    blocks = (rows // described["block_rows"], cols // described["block_length"] * described["block_bytes"])
    return (described["name"], layout, experts, rows, cols), (size,) if prepared else (*shape[:-2], *blocks)


def new_planes(format: str, shape: Sequence[int], tensor_scale: bool = True) -> PlaneShapes:
    """Those that an encoder fills. Small weights need a tensor scale, where the file can hold one."""
    header_of(format, shape, prepared=False)
    names = [
        plane["name"]
        for plane in description(FORMAT, format)["planes"]
        if not plane["optional"] or (tensor_scale and plane["name"] == "tensor_scale")
    ]
    found = {name: registry().plane(format, shape[-2], shape[-1], name) for name in names}
    return {name: ((*shape[:-2], *own), dtype) for name, (own, dtype) in found.items()}


class Weights:
    """A matrix [N, K], or stacked experts [E, N, K], in one format. Its arrays are shared, never changed.

    data: the bytes. Those given here are canonical, a row of them for each row of weights.
    planes: the format's named arrays, such as "tensor_scale".
    perm: for act-order, the column of the input that goes with each stored column, in int32.
    """

    __slots__ = ("_header", "data", "perm", "planes", "shape")
    _bytes: Array  # `data`, by the name that a module's weight has too.

    def __init__(
        self,
        format: str,
        shape: Sequence[int],
        data: Array,
        planes: Mapping[str, Array] | None = None,
        perm: Array = None,
    ) -> None:
        self.shape = tuple(int(extent) for extent in shape)
        self._header, stored = header_of(format, self.shape, prepared=False)
        if dtype_of(data) != "u8" or math.prod(data.shape) != math.prod(stored):
            raise Error(
                f"{list(self.shape)} weights in {format} take {math.prod(stored)} bytes of u8, "
                f"but the data is {dtype_of(data)} {list(data.shape)}"
            )
        self.data: Array = data.reshape(stored)
        self.planes: dict[str, Array] = dict(planes or {})
        self.perm: Array = perm
        self._check_extras()

    def _check_extras(self) -> None:
        for name, plane in self.planes.items():
            wanted = (
                *self.shape[:-2],
                *registry().plane(self.format, self.shape[-2], self.shape[-1], name)[0],
            )
            if tuple(plane.shape) != wanted and (1, *plane.shape) != wanted:
                raise Error(f"the plane {name} is {list(plane.shape)}, but must be {list(wanted)}")
            self.planes[name] = plane.reshape(wanted)
        for plane in description(FORMAT, self.format)["planes"]:
            if not plane["optional"] and plane["name"] not in self.planes:
                raise Error(f"{self.format} needs the plane {plane['name']}")
        if self.perm is not None and (dtype_of(self.perm), tuple(self.perm.shape)) != (
            "i32",
            self.shape[-1:],
        ):
            raise Error(
                f"perm must be i32 [{self.shape[-1]}], not {dtype_of(self.perm)} {list(self.perm.shape)}"
            )

    @classmethod
    def _of(
        cls, header: Header, shape: tuple[int, ...], data: Array, planes: dict[str, Array], perm: Array
    ) -> "Weights":
        """Checks nothing, so that the data may be prepared, or have no memory."""
        weights = cls.__new__(cls)
        weights._header = header
        weights.shape = shape
        weights.data = data
        weights.planes = planes
        weights.perm = perm
        return weights

    @classmethod
    def from_codes(
        cls,
        format: str,
        codes: Array,
        scales: Sequence[Array] | Array = (),
        planes: Mapping[str, Array] | None = None,
    ) -> "Weights":
        """Builds weights from the results of an encoder of your own.

        codes: one for each weight, in u8, counted from 0 as the format's layout says.
        scales: the other fields of a block, in the order and dtypes of that layout. Each is [N, blocks] or
            [N, blocks, count].
        """
        format = description(FORMAT, format)["name"]
        if not has_kernel(format, "put_codes"):
            raise Error(
                f"{format} has no code for each weight; lay out its bytes yourself, and pass them to Weights"
            )
        if dtype_of(codes) != "u8":
            raise Error(f"codes must be u8, not {dtype_of(codes)}")
        shape = tuple(codes.shape)
        header_of(format, shape, prepared=False)
        places = _places_beside_codes(format)
        grid = (*shape[:-1], shape[-1] // description(FORMAT, format)["block_length"])
        fields = []
        for field in scales if isinstance(scales, Sequence) else [scales]:
            if tuple(field.shape[: len(grid)]) != grid:
                raise Error(
                    f"a scale is {list(field.shape)}, but must start with {list(grid)}: one for each block"
                )
            fields.append(framework_of(field).to_bytes(field).reshape(math.prod(grid), -1))
        if (given := sum(field.shape[1] for field in fields)) != places.sum():
            raise Error(
                f"the scales have {given} bytes for each block, but {format} has {places.sum()}: "
                + description(FORMAT, format)["layout"]
            )
        blocks = numpy.zeros((math.prod(grid), len(places)), numpy.uint8)
        if fields:
            blocks[:, places] = numpy.concatenate(fields, axis=1)
        _put_codes(format, framework_of(codes).to_bytes(codes).reshape(-1, shape[-1]), blocks)
        return cls(format, shape, copy_beside(codes, blocks), planes)

    @property
    def format(self) -> str:
        return self._header[0]

    @property
    def prepared(self) -> bool:
        """Whether `data` is in the layout of the fast kernels, which a release may change."""
        return self._header[1] != CANONICAL

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in (self.data, *self.planes.values()))

    def _in_other_layout(self, prepared: bool) -> "Weights":
        header, stored = header_of(self.format, self.shape, prepared)
        return Weights._of(header, self.shape, empty_beside(self.data, stored, "u8"), self.planes, self.perm)

    def prepare(self) -> "Weights":
        """The same weights in the layout of the fast kernels, if the format has one."""
        if self.prepared or not has_kernel(self.format, "prepare"):
            return self
        other = self._in_other_layout(prepared=True)
        ops.prepare(canonical=self, prepared=other)
        return other

    def canonical(self) -> "Weights":
        """The same weights in the bytes that files hold."""
        if not self.prepared:
            return self
        other = self._in_other_layout(prepared=False)
        ops.unprepare(prepared=self, canonical=other)
        return other

    def dequantize(self, dtype: Any = "f32") -> Array:
        """The dense values, with the columns in the input's order."""
        dense = empty_beside(self.data, self.shape, dtype_name(dtype))
        ops.dequantize(w=self, dense=dense)
        return dense

    def map(self, function: Callable[[Array], Array]) -> "Weights":
        """Passes every array through a function that keeps its values, such as `torch.Tensor.cuda`."""
        planes = {name: function(plane) for name, plane in self.planes.items()}
        perm = None if self.perm is None else function(self.perm)
        return Weights._of(self._header, self.shape, function(self.data), planes, perm)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.format, self.shape, self.canonical().data, self.planes, self.perm)

    def __repr__(self) -> str:
        return f"<Weights {self.format} {list(self.shape)}, {'prepared' if self.prepared else 'canonical'}>"


Weights._bytes = vars(Weights)["data"]


def in_stored_order(weights: Any) -> Weights:
    """The same memory without its act-order, of `Weights` or of a module's weight."""
    return Weights._of(weights._header, tuple(weights.shape), weights._bytes, weights.planes, None)


def _put_codes(format: str, codes: Array, blocks: Array) -> None:
    header, _ = header_of(format, codes.shape, prepared=False)
    ops.put_codes(codes=codes, w=Weights._of(header, codes.shape, blocks, {}, None))


def _places_beside_codes(format: str) -> Array:
    """Which bytes of a block hold no codes: those that writing codes leaves as they were."""
    described = description(FORMAT, format)
    blocks = numpy.repeat(numpy.array([[0], [255]], numpy.uint8), described["block_bytes"], axis=1)
    _put_codes(format, numpy.zeros((2, described["block_length"]), numpy.uint8), blocks)
    return blocks[0] != blocks[1]
