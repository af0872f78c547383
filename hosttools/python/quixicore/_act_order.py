"""For the native module: runs any operation on weights that have a `perm`, going by its declaration."""

import re
from typing import Any

from . import _native
from ._errors import Error
from ._frameworks import Array, framework_of
from ._registry import OPERATION, description
from ._weights import in_stored_order


def is_same_order(a: Array, b: Array) -> bool:
    return a is b or (a is not None and b is not None and a.shape == b.shape and bool((a == b).all()))


def _shapes(parameter: dict[str, Any]) -> list[list[str]]:
    return [form["shape"] for form in parameter.get("forms", [parameter])]


def _columns_symbol(name: str, weights: list[dict[str, Any]], tensors: list[dict[str, Any]]) -> str:
    """It must count the weights' columns and nothing else, and be whole last axes of the tensors."""
    symbol: str = weights[0]["shape"][-1]
    shapes = [shape for each in (*weights, *tensors) for shape in _shapes(each)]
    others = [extent for shape in shapes for extent in (shape[:-1] if shape[-1:] == [symbol] else shape)]
    if any(each["shape"][-1] != symbol for each in weights) or any(
        re.search(rf"\b{re.escape(symbol)}\b", extent) for extent in others
    ):
        raise Error(f"{name} cannot apply the weights' act-order (perm)")
    return symbol


def call(operation: _native.Operation, name: str, named: dict[str, Any], options: _native.RunOptions) -> Any:
    declared = description(OPERATION, name)

    def is_given(each: dict[str, Any]) -> bool:
        return named.get(each["name"]) is not None and named[each["name"]] is not False

    weights = list(filter(is_given, declared["weights"]))
    tensors = [each for each in declared["tensors"] if is_given(each) or not each["optional"]]
    plain = named | {each["name"]: in_stored_order(named[each["name"]]) for each in weights}
    if not tensors:  # It only moves the bytes.
        return operation.call(plain, options)
    perm, *others = (named[each["name"]].perm for each in weights)
    if not all(is_same_order(perm, other) for other in others):
        raise Error(f"{name} cannot take weights that differ in their act-order (perm)")
    if any(each["name"] == "perm" for each in declared["tensors"]):
        if named.get("perm") is not None and not is_same_order(named["perm"], perm):
            raise Error(f"{name}: perm is given, but the weights have another of their own")
        return operation.call(plain | {"perm": perm}, options)

    symbol = _columns_symbol(name, weights, tensors)
    along = [each for each in tensors if _shapes(each)[0][-1:] == [symbol]]
    for each in along:
        if each["access"] == "inout":
            raise Error(f"{name} cannot apply the weights' act-order (perm) to {each['name']}")
        if each["access"] == "in" and is_given(each):
            given = named[each["name"]]
            # Indexing would hide a wrong length from the core. NumPy's also changes the order in memory.
            if given.shape[-1] == len(perm):
                plain[each["name"]] = framework_of(given).contiguous(given[..., perm])
    result = operation.call(plain, options)
    outputs = [each for each in tensors if each["access"] == "out"]
    for each, array in zip(outputs, result if isinstance(result, tuple) else [result], strict=False):
        if each in along:
            array[...] = array[..., perm.argsort()]
    return result
