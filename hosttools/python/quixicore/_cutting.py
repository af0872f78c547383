"""Cuts and joins packed weights without decoding them. Results are canonical copies, but for `expert_of`."""

from collections.abc import Sequence
from typing import Any

from ._errors import Error
from ._frameworks import Array, framework_of
from ._registry import FORMAT, description, registry
from ._weights import Weights

EXPERTS, ROWS, COLUMNS = -3, -2, -1


def _declared_planes(weights: Weights) -> list[dict[str, Any]]:
    return [
        plane for plane in description(FORMAT, weights.format)["planes"] if plane["name"] in weights.planes
    ]


def _plane_extent(weights: Weights, plane: dict[str, Any], axis: int, length: int) -> int:
    """Along the plane's own axis, if the matrix were that long."""
    sizes = list(weights.shape[-2:])
    sizes[axis] = length
    own_axis: int = plane["row_axis" if axis == ROWS else "col_axis"]
    return registry().plane(weights.format, sizes[0], sizes[1], plane["name"])[0][own_axis]


def _plane_axis(weights: Weights, plane: dict[str, Any], axis: int) -> int | None:
    """None for a plane that every part shares."""
    if axis == EXPERTS:
        return 0
    own_axis: int | None = plane["row_axis" if axis == ROWS else "col_axis"]
    return None if own_axis is None else own_axis + len(weights.shape) - 2


def _block(weights: Weights, axis: int) -> int:
    described = description(FORMAT, weights.format)
    return int({EXPERTS: 1, ROWS: described["block_rows"], COLUMNS: described["block_length"]}[axis])


def _spanning(weights: Weights, axis: int, place: int) -> str:
    """What lies on both sides of the place; empty when nothing does."""
    block = _block(weights, axis)
    if place % block != 0:
        return f"a block of {block}"
    for plane in _declared_planes(weights):
        if axis == EXPERTS or _plane_axis(weights, plane, axis) is None:
            continue
        if _plane_extent(weights, plane, axis, place + block) == _plane_extent(weights, plane, axis, place):
            return f"an entry of {plane['name']}"
    return ""


def _require_seam(weights: Weights, axis: int, place: int) -> None:
    if obstacle := _spanning(weights, axis, place):
        what = "row" if axis == ROWS else "column"
        raise Error(f"{weights.format} cannot be cut at {what} {place}, within {obstacle}")


def seams(weights: Weights, axis: int) -> list[int]:
    """Every place where the weights can be cut, with both ends."""
    length = weights.shape[axis]
    return [
        *(place for place in range(0, length, _block(weights, axis)) if not _spanning(weights, axis, place)),
        length,
    ]


def _part(array: Array, axis: int, index: Any) -> Array:
    return framework_of(array).contiguous_copy(array[(slice(None),) * (axis % array.ndim) + (index,)])


def _resized(shape: Sequence[int], axis: int, length: int) -> list[int]:
    resized = list(shape)
    resized[axis] = length
    return resized


def narrow(weights: Weights, axis: int, start: int, stop: int) -> Weights:
    """Columns count as stored, so a part of them has no `perm`: it takes `x[:, perm[start:stop]]`."""
    for place in {start, stop} - {0, weights.shape[axis]}:
        _require_seam(weights, axis, place)
    weights = weights.canonical()
    planes = dict(weights.planes)
    for plane in _declared_planes(weights):
        if (own_axis := _plane_axis(weights, plane, axis)) is not None:
            ends = [
                end if axis == EXPERTS else _plane_extent(weights, plane, axis, end) for end in (start, stop)
            ]
            planes[plane["name"]] = _part(planes[plane["name"]], own_axis, slice(*ends))
    stored = slice(*(end * weights.data.shape[axis] // weights.shape[axis] for end in (start, stop)))
    shape = _resized(weights.shape, axis, stop - start)
    return Weights(
        weights.format,
        shape,
        _part(weights.data, axis, stored),
        planes,
        None if axis == COLUMNS else weights.perm,
    )


def take_rows(weights: Weights, order: Sequence[int]) -> Weights:
    """Neighbouring rows need seams only at their ends, so their scales may span rows."""
    if order and list(order) == list(range(order[0], order[-1] + 1)):
        return narrow(weights, ROWS, order[0], order[-1] + 1)
    _require_seam(weights, ROWS, 1)
    weights = weights.canonical()
    planes = dict(weights.planes)
    for plane in _declared_planes(weights):
        if (own_axis := _plane_axis(weights, plane, ROWS)) is not None:
            planes[plane["name"]] = _part(planes[plane["name"]], own_axis, list(order))
    shape = _resized(weights.shape, ROWS, len(order))
    return Weights(weights.format, shape, _part(weights.data, ROWS, list(order)), planes, weights.perm)


def expert_of(stack: Weights, index: int) -> Weights:
    """It shares the stack's memory, in either layout."""
    format, layout, experts, rows, cols = stack._header
    data = stack.data.reshape(experts, -1)[index] if stack.prepared else stack.data[index]
    planes = {name: plane[index] for name, plane in stack.planes.items()}
    return Weights._of((format, layout, 1, rows, cols), (rows, cols), data, planes, stack.perm)


def as_stack(weights: Weights) -> Weights:
    """Of one expert."""
    return Weights(
        weights.format, (1, *weights.shape), weights.canonical().data, weights.planes, weights.perm
    )


def join(parts: Sequence[Weights], axis: int) -> Weights:
    """Along EXPERTS or ROWS."""
    parts = [part.canonical() for part in parts]
    first = parts[0]
    if any(part.perm is not None for part in parts):
        raise Error("weights with a perm cannot be joined")
    if len({(part.format, frozenset(part.planes), *_resized(part.shape, axis, 0)) for part in parts}) > 1:
        raise Error("only weights of one format and shape can be joined")
    for part in parts[:-1]:
        _require_seam(part, axis, part.shape[axis])
    concatenate = framework_of(first.data).module.concatenate
    planes = dict(first.planes)
    for plane in _declared_planes(first):
        arrays = [part.planes[plane["name"]] for part in parts]
        if (own_axis := _plane_axis(first, plane, axis)) is not None:
            planes[plane["name"]] = concatenate(arrays, own_axis)
        elif not all((array == arrays[0]).all() for array in arrays):
            raise Error(f"weights that differ in {plane['name']} cannot be joined")
    shape = _resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    return Weights(first.format, shape, concatenate([part.data for part in parts], axis), planes)
