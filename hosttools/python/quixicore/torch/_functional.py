"""The operations that have a backward kernel, as functions with autograd."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._weights import Header
from ._custom_op import call


class Packed(Protocol):
    """`Weights`, or a module's `weight`."""

    @property
    def _header(self) -> Header: ...
    @property
    def data(self) -> Tensor: ...
    @property
    def planes(self) -> dict[str, Tensor]: ...
    @property
    def perm(self) -> Tensor | None: ...


def _rows(x: Tensor) -> Tensor:
    """As the kernels take it: two axes, the last contiguous."""
    x = x if x.dim() == 2 else x.reshape(x.shape[:-1].numel(), x.shape[-1])
    return x if x.stride(-1) == 1 else x.contiguous()


def _like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _product(x: Tensor, weights: Packed, bias: Tensor | None) -> Tensor:
    y = x.new_empty((x.shape[0], weights._header[3]))
    call("qgemm", x=x, w=weights, perm=weights.perm, bias=bias, y=y)
    return y


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, bias: Tensor | None, weights: Packed) -> Tensor:
        context.weights = weights
        return _product(x, weights, bias)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        weights, dx = context.weights, None
        if context.needs_input_grad[0]:
            # A dense copy of one layer, only for as long as this product.
            dense = dy.new_empty(weights._header[3:])
            call("dequantize", w=weights, dense=dense)
            dx = dy @ dense if weights.perm is None else (dy @ dense)[:, weights.perm.argsort()]
        return dx, dy.sum(0) if context.needs_input_grad[1] else None, None


def linear(x: Tensor, weights: Packed, bias: Tensor | None = None) -> Tensor:
    """x [..., K] times the transpose of packed weights [N, K]. x and the bias get gradients."""
    device = x.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        x = x.to(torch.get_autocast_dtype(device))
    if device == "meta":
        return x.new_empty((*x.shape[:-1], weights._header[3]))
    if bias is not None and bias.dtype != x.dtype:
        bias = bias.to(x.dtype)
    tracked = torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))
    y: Tensor = _Linear.apply(_rows(x), bias, weights) if tracked else _product(_rows(x), weights, bias)
    return y if x.dim() == 2 else y.view(*x.shape[:-1], y.shape[-1])


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, name: str, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.name, context.eps, context.has_bias = name, eps, bias is not None
        y = _like(x)
        call(name, x=x, weight=weight, eps=eps, y=y, **({} if bias is None else {"bias": bias}))
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[None, Tensor, Tensor, Tensor | None, None]:
        x, weight = context.saved_tensors
        names = ("dweight", "dbias") if context.has_bias else ("dweight",)
        dx, sums = _like(x), {name: x.new_empty(weight.shape, dtype=torch.float32) for name in names}
        call(context.name + "_backward", x=x, weight=weight, dy=_rows(dy), eps=context.eps, dx=dx, **sums)
        return (
            None,
            dx,
            sums["dweight"].to(x.dtype),
            sums["dbias"].to(x.dtype) if context.has_bias else None,
            None,
        )


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    y: Tensor = _Norm.apply("rms_norm", _rows(x), weight, None, eps)
    return y.view(x.shape)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    y: Tensor = _Norm.apply("layer_norm", _rows(x), weight, bias, eps)
    return y.view(x.shape)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        y = _like(x)
        call("softmax", x=x, y=y)
        context.save_for_backward(y)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> Tensor:
        dx = _like(dy)
        call("softmax_backward", y=context.saved_tensors[0], dy=_rows(dy), dx=dx)
        return dx


def softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    y: Tensor = _Softmax.apply(_rows(x))
    return y.view(x.shape)


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, approximate: str) -> Tensor:
        context.save_for_backward(x)
        context.approximate = approximate
        y = _like(x)
        call("gelu", x=x, approximate=approximate, y=y)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, None]:
        dx = _like(dy)
        call(
            "gelu_backward", x=context.saved_tensors[0], dy=_rows(dy), approximate=context.approximate, dx=dx
        )
        return dx, None


def gelu(x: Tensor, approximate: str = "tanh") -> Tensor:
    """approximate: "tanh", or "erf" for the exact function."""
    y: Tensor = _Gelu.apply(_rows(x), approximate)
    return y.view(x.shape)


class _Glu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, settings: dict[str, Any]) -> Tensor:
        context.save_for_backward(a, b)
        context.settings = settings
        y = _like(a)
        call("glu", a=a, b=b, y=y, **settings)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        (a, b), da, db = context.saved_tensors, _like(dy), _like(dy)
        call("glu_backward", a=a, b=b, dy=_rows(dy), da=da, db=db, **context.settings)
        return da, db, None


def glu(
    gate: Tensor, up: Tensor, mode: str = "swiglu", *, alpha: float = 1.702, limit: float = 7.0
) -> Tensor:
    """A gated unit. `quixi info glu` lists the modes; alpha and limit are swiglu_oai's."""
    y: Tensor = _Glu.apply(_rows(gate), _rows(up), {"mode": mode, "alpha": alpha, "limit": limit})
    return y.view(gate.shape)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, settings: dict[str, Any]) -> Tensor:
        lse_shape = q.shape[:2] if q.dim() == 3 else (q.shape[0], q.shape[2], q.shape[1])
        o, lse = _like(q), q.new_empty(lse_shape, dtype=torch.float32)
        call("attention", q=q, k=k, v=v, o=o, lse=lse, **settings)
        context.save_for_backward(q, k, v, o, lse)
        context.settings = settings
        return o

    @staticmethod
    @once_differentiable
    def backward(context: Any, do: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        q, k, v, o, lse = context.saved_tensors
        dq, dk, dv = _like(q), _like(k), _like(v)
        call(
            "attention_backward",
            q=q,
            k=k,
            v=v,
            o=o,
            lse=lse,
            do=do.contiguous(),
            dq=dq,
            dk=dk,
            dv=dv,
            **context.settings,
        )
        return dq, dk, dv, None


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int = 0,
    softcap: float = 0.0,
    cu_q: Tensor | None = None,
    cu_k: Tensor | None = None,
) -> Tensor:
    """On [B, L, heads, D] in f16 or bf16, or on ragged [T, heads, D] with the offsets cu_q and cu_k."""
    settings = {
        "causal": causal,
        "scale": scale,
        "window": window,
        "softcap": softcap,
        "cu_q": cu_q,
        "cu_k": cu_k,
    }
    o: Tensor = _Attention.apply(q, k, v, settings)
    return o


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, ids: Tensor, table: Tensor) -> Tensor:
        context.save_for_backward(ids)
        context.rows = table.shape[0]
        out = table.new_empty((ids.shape[0], table.shape[1]))
        call("embedding_lookup", ids=ids, table=table, out=out)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[None, Tensor]:
        dtable = dy.new_empty((context.rows, dy.shape[1]), dtype=torch.float32)
        call("embedding_backward", ids=context.saved_tensors[0], dy=_rows(dy), dtable=dtable)
        return None, dtable.to(dy.dtype)


def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """Rows of a dense table. An id outside it reads as zeros."""
    out: Tensor = _Embedding.apply(ids.reshape(-1).int().contiguous(), table)
    return out.view(*ids.shape, table.shape[1])
