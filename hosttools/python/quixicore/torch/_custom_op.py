"""One custom operation that carries every registered one through torch.compile.

It only writes into tensors that it is given, so tracing needs no rule for any operation's shapes.
"""

import json
from functools import cache
from typing import Any

import torch

from .. import _native
from .._operations import ops
from .._weights import Weights

_EAGER = _native.RunOptions()
# Inductor's CUDA graphs allow no allocation that outlives a call.
_COMPILED = _native.RunOptions(transient_workspace=True)
_decode = cache(json.loads)


@torch.library.custom_op("quixicore::run", mutates_args=("written",))
def _run(
    recipe: str,
    read: list[torch.Tensor],
    written: list[torch.Tensor],
    integers: list[int],
    reals: list[float],
) -> None:
    operation, *steps = _decode(recipe)
    sources: dict[str, Any] = {
        "read": iter(read),
        "written": iter(written),
        "int": iter(integers),
        "float": iter(reals),
    }
    named: dict[str, Any] = {}
    for name, source, detail in steps:
        if source == "text":
            named[name] = detail
        elif detail is None:
            named[name] = next(sources[source])
        else:
            format, planes = detail
            header: Any = (format, *(next(sources["int"]) for _ in range(4)))
            data = next(sources[source])
            named[name] = Weights._of(
                header, (), data, {plane: next(sources[source]) for plane in planes}, None
            )
    ops[operation]._call(named, _COMPILED)


@torch.compiler.assume_constant_result
def _written_names(operation: str) -> tuple[str, ...]:
    return ops[operation]._written


@torch.compiler.assume_constant_result
def _required_outputs(operation: str) -> tuple[str, ...]:
    return ops[operation]._required_outputs


@torch.compiler.assume_constant_result
def _encode(*recipe: Any) -> str:
    return json.dumps(recipe)


def call(operation: str, /, **arguments: Any) -> None:
    """Runs any registered operation, also under torch.compile. Outputs are passed in, and get no gradient."""
    for name in _required_outputs(operation):
        if not isinstance(arguments.get(name), torch.Tensor):
            raise TypeError(f"{operation} needs a tensor for its output {name}")
    if not torch.compiler.is_compiling():
        ops[operation]._call(arguments, _EAGER)
        return
    lists: dict[str, list[Any]] = {"read": [], "written": [], "int": [], "float": []}
    steps: list[tuple[str, str, Any]] = []
    for name, value in arguments.items():
        access = "written" if name in _written_names(operation) else "read"
        if isinstance(value, str):
            steps.append((name, "text", value))
        elif isinstance(value, torch.Tensor):
            steps.append((name, access, None))
            lists[access].append(value)
        elif isinstance(value, int | float):
            kind = "float" if isinstance(value, float) else "int"
            steps.append((name, kind, None))
            lists[kind].append(value if kind == "float" else int(value))
        elif value is not None:
            format, *numbers = value._header
            steps.append((name, access, (format, tuple(value.planes))))
            lists[access].extend([value.data, *value.planes.values()])
            lists["int"].extend(numbers)
    _run(_encode(operation, *steps), lists["read"], lists["written"], lists["int"], lists["float"])
