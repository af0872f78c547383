"""Functions of packed weights. The weights are frozen, and all else gets gradients."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from .. import _native
from .._cutting import expert_of
from .._operations import ops
from .._tracing import is_watched, tangent_of
from .._weights import Weights, in_stored_order
from ._dispatch import (
    Packed,
    Run,
    as_indices,
    as_rows,
    flat_schema,
    flatten,
    new_like,
    operator,
    run_nothing,
    unflatten,
    unflatten_each,
)

_FLAT_ROWS = [
    _native.RunOptions(constant_weights=each, vouched=True, flat_rows=True) for each in (False, True)
]


def _for_tokens(activations: str, tokens: int | torch.SymInt) -> str:
    """Up to 16 tokens, reading the weights is the limit, and the 16-bit kernels are much the quicker."""
    # While tracing nothing runs, and comparing a symbolic count would tie the graph to one side of 16.
    return "auto" if isinstance(tokens, int) and tokens <= 16 else activations


def decoded(weights: Packed, dtype: torch.dtype) -> Tensor:
    """As `Weights.dequantize` gives a matrix or a stack of several, but it can be traced."""
    flat = flatten(weights)
    return _dequantize(*flat, dtype)


@operator(f"dequantize({flat_schema('w')}, ScalarType dtype) -> (Tensor dense)")
def _dequantize(run: Run, w: list[Tensor], names: str, numbers: list[int], dtype: torch.dtype) -> Tensor:
    weights = unflatten(w, names, numbers)
    dense = w[0].new_empty(weights.shape, dtype=dtype)
    (run_nothing if dense.is_meta else run)("dequantize", w=weights, dense=dense)
    return dense


def _through_transpose(dy: Tensor, weights: Weights) -> Tensor:
    """It takes a dense copy of one matrix, for as long as this product."""
    dx = dy @ decoded(in_stored_order(weights), dy.dtype)
    return dx if weights.perm is None else dx[:, weights.perm.argsort()]


def _linear_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor | None]:
    return {
        "x": _through_transpose(dy, unflatten(saved.w, saved.w_names, saved.w_numbers))
        if "x" in saved.wanted
        else None,
        "bias": dy.sum(0) if "bias" in saved.wanted else None,
    }


@operator(
    f"linear(Tensor x, Tensor? bias, bool constant, str activations, {flat_schema('w')}) -> (Tensor y)",
    _linear_gradient,
)
def _linear(run: Run, x: Tensor, bias: Tensor | None, constant: bool, activations: str, *w: Any) -> Tensor:
    weights = unflatten(*w)
    y = x.new_empty((x.shape[0], weights.shape[0]))
    activations = _for_tokens(activations, x.shape[0])
    run("qgemm", constant, x=x, w=weights, perm=weights.perm, bias=bias, y=y, activations=activations)
    return y


@operator(
    f"linears(Tensor x, Tensor?[] biases, bool constant, str activations, {flat_schema('w')}, "
    "Tensor? residual=None, Tensor? norm_weight=None, float eps=0, Tensor? upcoming=None) -> Tensor[]"
)
def _linears(
    run: Run,
    x: Tensor,
    biases: list[Any],
    constant: bool,
    activations: str,
    w: list[Tensor],
    names: str,
    numbers: list[int],
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    eps: float = 0.0,
    upcoming: Tensor | None = None,
) -> list[Tensor]:
    """What _inductor.py makes of up to three calls of `linear`, and their norm. x + residual comes last."""
    outputs = []
    given: dict[str, Any] = {"x": as_rows(x), "activations": _for_tokens(activations, x.shape[:-1].numel())}
    for place, (weights, bias) in enumerate(zip(unflatten_each(w, names, numbers), biases, strict=True)):
        outputs.append(x.new_empty((given["x"].shape[0], weights.shape[0])))
        suffix = place if len(biases) > 1 else ""
        given |= {f"w{suffix}": weights, f"bias{suffix}": bias, f"y{suffix}": outputs[-1]}
    if norm_weight is not None:
        given |= {"norm": "rms", "norm_weight": norm_weight.contiguous(), "eps": eps}
    if residual is not None:
        outputs.append(new_like(x))
        given |= {"x_residual": as_rows(residual), "x_sum": as_rows(outputs[-1])}
    run("qgemm_multi" if len(biases) > 1 else "qgemm", constant, upcoming, **given)
    return outputs


@torch.compiler.assume_constant_result
def _add_inductor_pass() -> None:
    """Inductor takes seconds to import, so this waits for a compilation."""
    import_module("._inductor", __package__)


def _dual_product(
    x: Tensor, weights: Packed, bias: Tensor | None, constant: bool, activations: str
) -> Tensor:
    x, dx = forward_ad.unpack_dual(x)
    bias, dbias = (None, None) if bias is None else forward_ad.unpack_dual(bias)
    dy = product(torch.zeros_like(x) if dx is None else dx, weights, dbias, constant)
    return forward_ad.make_dual(product(x, weights, bias, constant, activations), dy)


def product(
    x: Tensor, weights: Packed, bias: Tensor | None, constant: bool, activations: str = "auto"
) -> Tensor:
    """`constant`: no earlier work in the stream writes the weights."""
    # Eager decoding is bound by the host, so its case comes first and makes no views.
    if not (
        is_compiling()
        or is_watched()
        or _is_any_autocast_enabled()
        or type(x) is not Tensor
        or x.requires_grad
        or x.is_meta
        or x.ndim < 2
        or not x.is_contiguous()
        or (bias is not None and (bias.dtype != x.dtype or (bias.requires_grad and torch.is_grad_enabled())))
    ):
        y = x.new_empty((*x.shape[:-1], weights._header[3]))
        given = {"x": x, "w": weights, "perm": weights.perm, "bias": bias, "y": y}
        if activations != "auto":
            given["activations"] = _for_tokens(activations, x.shape[:-1].numel())
        ops["qgemm"]._call(given, _FLAT_ROWS[constant])
        return y
    if is_compiling():
        _add_inductor_pass()
    elif tangent_of(x) is not None or tangent_of(bias) is not None:
        return _dual_product(x, weights, bias, constant, activations)
    if not x.is_meta and torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    if bias is not None:
        bias = bias.to(x.dtype)
    y = _linear(as_rows(x), bias, constant, activations, *flatten(weights))
    return y if x.dim() == 2 else y.view(*x.shape[:-1], y.shape[-1])


def linear(x: Tensor, weights: Packed, bias: Tensor | None = None) -> Tensor:
    """x [..., K] times the transpose of packed weights [N, K]. x and the bias get gradients."""
    return product(x, weights, bias, False, getattr(weights, "activations", "auto"))


@operator(f"packed_embedding(Tensor ids, ScalarType dtype, {flat_schema('w')}) -> (Tensor out)")
def _packed_embedding(run: Run, ids: Tensor, dtype: torch.dtype, *w: Any) -> Tensor:
    table = unflatten(*w)
    rows, out = table.shape[0], ids.new_empty((ids.shape[0], table.shape[1]), dtype=dtype)
    # To the kernel an id outside the table is padding, and reads as zeros. In a model it is a mistake.
    within = ids.clamp(0, rows - 1)
    bad = within != ids
    if run is not run_nothing and not ids.is_cuda and bad.any():
        raise IndexError(f"the id {ids[bad][0]} is outside the embedding table of {rows} rows")
    run("quantized_embedding", table=table, ids=within.int(), out=out)
    return out.masked_fill_(bad[:, None], torch.nan)


def lookup(ids: Tensor, table: Packed, dtype: torch.dtype) -> Tensor:
    flat = ids.reshape(-1) if ids.dtype in (torch.int32, torch.int64) else ids.reshape(-1).long()
    return _packed_embedding(flat, dtype, *flatten(table)).view(*ids.shape, table._header[4])


_EXPERTS = (
    "Tensor x, Tensor ids, Tensor weights, Tensor? bias_up, Tensor? bias_down, "
    f"str mode, float alpha, float limit, {flat_schema('up')}, {flat_schema('down')}"
)


@operator(f"experts_backward(Tensor dy, {_EXPERTS}) -> (Tensor dx, Tensor dweights)")
def _experts_backward(
    run: Run, dy: Tensor, x: Tensor, ids: Tensor, weights: Tensor, bias_up: Any, bias_down: Any, *rest: Any
) -> tuple[Tensor, Tensor]:
    """Computes the values again, one expert at a time. It waits for the GPU to learn their tokens."""
    dx, dweights = x.new_zeros(x.shape, dtype=torch.float32), weights.new_zeros(weights.shape)
    settings = dict(zip(("mode", "alpha", "limit"), rest[:3], strict=True))
    stacks = unflatten(*rest[3:6]), unflatten(*rest[6:])
    for index in [] if run is run_nothing else ids[ids >= 0].unique().tolist():
        tokens, places = torch.where(ids == index)
        if index >= stacks[0]._header[2]:
            dx[tokens], dweights[tokens, places] = torch.nan, torch.nan
            continue
        up, down = (expert_of(stack, index) for stack in stacks)
        both = x.new_empty((len(tokens), up.shape[0]))
        run("qgemm", x=x[tokens], w=up, bias=None if bias_up is None else bias_up[index], y=both)
        (gate, value), own_dy = both.chunk(2, 1), dy[tokens]
        run("glu", a=gate, b=value, y=(gated := new_like(gate)), **settings)
        dgated = _through_transpose(own_dy, down)
        dweights[tokens, places] = (dgated.float() * gated).sum(1)
        if bias_down is not None:
            dweights[tokens, places] += (own_dy.float() * bias_down[index]).sum(1)
        dgate, dvalue = (dboth := new_like(both)).chunk(2, 1)
        dgated = (dgated * weights[tokens, places, None]).to(x.dtype)
        run("glu_backward", a=gate, b=value, dy=dgated, da=dgate, db=dvalue, **settings)
        dx.index_add_(0, tokens, _through_transpose(dboth, up).float())
    return dx.to(x.dtype), dweights


def _experts_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    given = [getattr(saved, each.split()[-1]) for each in _EXPERTS.split(",")]
    dx, dweights = _experts_backward(dy.contiguous(), *given)
    return {"x": dx, "weights": dweights}


@operator(
    f"experts(bool constant, str activations, {_EXPERTS}) -> (Tensor out)",
    _experts_gradient,
    "x ids weights bias_up bias_down",
)
def _experts(run: Run, constant: bool, activations: str, x: Tensor, *rest: Any) -> Tensor:
    given = dict(
        zip(("ids", "weights", "bias_up", "bias_down", "mode", "alpha", "limit"), rest, strict=False)
    )
    out = new_like(x)
    run(
        "moe_layer",
        constant,
        x=x,
        w_up=unflatten(*rest[7:10]),
        w_down=unflatten(*rest[10:]),
        out=out,
        activations=_for_tokens(activations, x.shape[0]),
        **given,
    )
    return out


def experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    stacks: tuple[Packed, Packed],
    biases: tuple[Tensor | None, Tensor | None],
    constant: bool,
    activations: str,
    mode: str = "swiglu",
    alpha: float = 1.702,
    limit: float = 7.0,
) -> Tensor:
    """`stacks` and `biases` are those of the gate and up matrices, and of the down ones."""
    return _experts(
        constant,
        activations,
        x.contiguous(),
        as_indices(ids, stacks[0]._header[2]),
        weights.float().contiguous(),
        *(None if bias is None else bias.to(x.device, x.dtype) for bias in biases),
        mode,
        alpha,
        limit,
        *flatten(stacks[0]),
        *flatten(stacks[1]),
    )
