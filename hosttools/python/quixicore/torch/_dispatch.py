"""How kernels meet PyTorch's dispatcher.

A plain eager call goes straight to its kernel, which saves most of its time. Whenever autograd, a compiler
or a tracer must see the call, it goes through a custom operator.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import _native
from .._operations import DEFAULT_OPTIONS, ops
from .._tracing import is_watched, refuse_tangents, refuse_writing_call
from .._weights import Header, Weights

_decode = cache(json.loads)


class Packed(Protocol):
    """`Weights`, or a module's `weight`."""

    @property
    def _header(self) -> Header: ...
    @property
    def _bytes(self) -> Tensor: ...
    @property
    def planes(self) -> dict[str, Tensor]: ...
    @property
    def perm(self) -> Tensor | None: ...


class OnlyBytes:
    """Weights with no planes and no act-order, which cost nothing to make or to trace."""

    perm = None

    def __init__(self, header: Any, data: Tensor) -> None:
        self._header, self._bytes = header, data
        self.planes: dict[str, Tensor] = {}


# Weights as an operator takes them: the tensors, the format and the later tensors' names, and the numbers.
Flat: TypeAlias = tuple[list[Tensor], str, list[int]]


def flatten(weights: Packed) -> Flat:
    extras = dict(weights.planes)
    if weights.perm is not None:
        extras[".perm"] = weights.perm
    data = weights.data if isinstance(weights, Weights) else weights._bytes
    return [data, *extras.values()], " ".join((weights._header[0], *extras)), list(weights._header[1:])


def unflatten(tensors: Sequence[Tensor], names: str, numbers: Sequence[int]) -> Weights:
    format, *extra_names = names.split()
    extras = dict(zip(extra_names, tensors[1:], strict=True))
    perm = extras.pop(".perm", None)
    header: Any = (format, *numbers)
    return Weights._of(
        header, tuple(numbers[1:] if numbers[1] > 1 else numbers[2:]), tensors[0], extras, perm
    )


def unflatten_each(tensors: Sequence[Tensor], names: str, numbers: Sequence[int]) -> list[Weights]:
    """Several flat weights follow each other, with commas between their names."""
    rest = iter(tensors)
    return [
        unflatten([next(rest) for _ in own.split()], own, numbers[4 * place : 4 * place + 4])
        for place, own in enumerate(names.split(","))
    ]


def flat_schema(name: str) -> str:
    return f"Tensor[] {name}, str {name}_names, SymInt[] {name}_numbers"


@torch.library.custom_op("quixicore::run", mutates_args=("written",))
def _run(
    recipe: str, read: list[Tensor], written: list[Tensor], integers: list[int], reals: list[float]
) -> None:
    """Carries any registered operation. It writes into what it is given, so it needs no shape rule."""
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
            tensors = [next(sources[source]) for _ in detail.split()]
            named[name] = unflatten(tensors, detail, [next(sources["int"]) for _ in range(4)])
    _run_dispatched(operation, **named)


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
    """Runs any registered operation, also while compiling. Outputs are passed in, and get no gradient."""
    for name in _required_outputs(operation):
        if not isinstance(arguments.get(name), Tensor):
            raise TypeError(f"{operation} needs a tensor for its output {name}")
    if not torch.compiler.is_compiling():
        if not is_watched():
            ops[operation]._call(arguments, DEFAULT_OPTIONS)
            return
        refuse_writing_call(operation, arguments)
    lists: dict[str, list[Any]] = {"read": [], "written": [], "int": [], "float": []}
    steps: list[tuple[str, str, Any]] = []
    for name, value in arguments.items():
        access = "written" if name in _written_names(operation) else "read"
        if isinstance(value, str):
            steps.append((name, "text", value))
        elif isinstance(value, Tensor):
            steps.append((name, access, None))
            lists[access].append(value)
        elif isinstance(value, int | float):
            kind = "float" if isinstance(value, float) else "int"
            steps.append((name, kind, None))
            lists[kind].append(value if kind == "float" else int(value))
        elif value is not None:
            tensors, names, numbers = flatten(value)
            steps.append((name, access, names))
            lists[access].extend(tensors)
            lists["int"].extend(numbers)
    with torch.no_grad():
        _run(_encode(operation, *steps), lists["read"], lists["written"], lists["int"], lists["float"])


class Run(Protocol):
    """Launches an operation from within an operator. `upcoming` is the next product's weights."""

    def __call__(
        self,
        operation: str,
        constant_weights: bool = False,
        upcoming: Tensor | None = None,
        /,
        **arguments: Any,
    ) -> None: ...


def _runner(is_dispatched: bool) -> Run:
    """Inductor's CUDA graphs allow no allocation that outlives a call."""
    options = partial(_native.RunOptions, transient_workspace=is_dispatched, vouched=True)
    usual = [options(constant_weights=constant) for constant in (False, True)]

    def run(
        operation: str, constant: bool = False, upcoming: Tensor | None = None, /, **arguments: Any
    ) -> None:
        own = (
            usual[constant] if upcoming is None else options(constant_weights=constant, next_weights=upcoming)
        )
        ops[operation]._call(arguments, own)

    return run


def run_nothing(
    operation: str, constant_weights: bool = False, upcoming: Tensor | None = None, /, **arguments: Any
) -> None:
    """For fake tensors, of which only the outputs' shapes are asked."""


_run_eagerly, _run_dispatched = _runner(False), _runner(True)


def is_plain(*arguments: Any) -> bool:
    """Whether nothing needs to see a call with these."""
    if is_watched():
        return False
    for value in arguments:
        if isinstance(value, Tensor) and (
            type(value) not in (Tensor, torch.nn.Parameter)
            or value.is_meta
            or (value.requires_grad and torch.is_grad_enabled())
        ):
            return False
    return True


def _register_gradient(op: Any, schema: str, gradient: Callable[..., dict[str, Any]], keeps: str) -> None:
    inputs, outputs = (re.findall(r"[\w\]?] (\w+)[,)]", side) for side in schema.split("->"))

    def set_up(ctx: Any, inputs_given: tuple[Any, ...], output: Any) -> None:
        values = dict(
            zip(inputs + outputs, (*inputs_given, *(output if len(outputs) > 1 else [output])), strict=True)
        )
        ctx.mark_non_differentiable(*(values[name] for name in outputs[1:]))
        ctx.settings = {name: value for name, value in values.items() if not isinstance(value, Tensor)}
        ctx.kept = [name for name in keeps.split() if name not in ctx.settings]
        ctx.save_for_backward(*(values[name] for name in ctx.kept))

    @once_differentiable
    def backward(ctx: Any, dy: Tensor, *_: Any) -> tuple[Any, ...]:
        saved = SimpleNamespace(**ctx.settings, **dict(zip(ctx.kept, ctx.saved_tensors, strict=True)))
        saved.wanted = {
            name for name, wanted in zip(inputs, ctx.needs_input_grad, strict=True) if wanted is True
        }
        found = gradient(saved, dy)
        # A list of tensors takes a list of gradients.
        return tuple(
            [None] * len(wanted) if isinstance(wanted, list) else found.get(name) if wanted else None
            for name, wanted in zip(inputs, ctx.needs_input_grad, strict=True)
        )

    op.register_autograd(backward, setup_context=lambda ctx, inputs, output: set_up(ctx, inputs, output))


def operator(
    schema: str, gradient: Callable[..., dict[str, Any]] | None = None, keeps: str = ""
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes `kernel(run, *arguments)`, which allocates its outputs, the operator quixicore::NAME.

    gradient: takes the saved arguments and the first output's gradient, and gives the inputs' by name.
    keeps: the tensors, of the inputs and the outputs, that it needs.
    """
    name, _, signature = schema.partition("(")

    def define(kernel: Callable[..., Any]) -> Callable[..., Any]:
        op = torch.library.custom_op(
            f"quixicore::{name}",
            lambda *arguments: kernel(_run_dispatched, *arguments),
            mutates_args=(),
            schema=f"({signature}",
        )
        op.register_fake(lambda *arguments: kernel(run_nothing, *arguments))
        if gradient is not None:
            _register_gradient(op, schema, gradient, keeps)

        def function(*arguments: Any) -> Any:
            if not torch.compiler.is_compiling():
                if is_plain(*arguments):
                    return kernel(_run_eagerly, *arguments)
                refuse_tangents(name, arguments)
            return op(*arguments)

        return function

    return define


def as_rows(x: Tensor) -> Tensor:
    """As the kernels take it: two axes, the last contiguous."""
    x = x if x.dim() == 2 else x.flatten(0, -2) if x.dim() > 2 else x[None]
    return x if x.stride(-1) == 1 else x.contiguous()


def new_like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def as_indices(ids: Tensor, count: int) -> Tensor:
    """In 32 bits, where one that is out of range must not wrap round into it."""
    return (ids.clamp(-1, count) if ids.dtype == torch.int64 else ids).int().contiguous()
