"""The operations on dense tensors that have a backward kernel, as functions with autograd."""

from typing import Any

import torch
from torch import Tensor

from ._dispatch import Run, as_indices, as_rows, call, new_like, operator


def _norm_gradient(name: str, saved: Any, dy: Tensor, parameters: list[str]) -> dict[str, Tensor]:
    x, weight = saved.x, saved.weight
    dx = new_like(x)
    sums = {f"d{each}": x.new_empty(weight.shape, dtype=torch.float32) for each in parameters}
    call(name, x=x, weight=weight, dy=as_rows(dy), eps=saved.eps, dx=dx, **sums)
    return {"x": dx} | {each: sums[f"d{each}"].to(x.dtype) for each in parameters}


def _rms_norm_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    return _norm_gradient("rms_norm_backward", saved, dy, ["weight"])


@operator("rms_norm(Tensor x, Tensor weight, float eps) -> (Tensor y)", _rms_norm_gradient, "x weight")
def _rms_norm(run: Run, x: Tensor, weight: Tensor, eps: float) -> Tensor:
    run("rms_norm", x=x, weight=weight, eps=eps, y=(y := new_like(x)))
    return y


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return _rms_norm(as_rows(x), weight, eps).view_as(x)


def _layer_norm_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    return _norm_gradient("layer_norm_backward", saved, dy, ["weight", *({"bias"} & saved.wanted)])


@operator(
    "layer_norm(Tensor x, Tensor weight, Tensor? bias, float eps) -> (Tensor y)",
    _layer_norm_gradient,
    "x weight",
)
def _layer_norm(run: Run, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float) -> Tensor:
    run("layer_norm", x=x, weight=weight, bias=bias, eps=eps, y=(y := new_like(x)))
    return y


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    return _layer_norm(as_rows(x), weight, bias, eps).view_as(x)


def _softmax_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    call("softmax_backward", y=saved.y, dy=as_rows(dy), dx=(dx := new_like(dy)))
    return {"x": dx}


@operator("softmax(Tensor x) -> (Tensor y)", _softmax_gradient, "y")
def _softmax(run: Run, x: Tensor) -> Tensor:
    run("softmax", x=x, y=(y := new_like(x)))
    return y


def softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    return _softmax(as_rows(x)).view_as(x)


def _gelu_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    call("gelu_backward", x=saved.x, dy=as_rows(dy), approximate=saved.approximate, dx=(dx := new_like(dy)))
    return {"x": dx}


@operator("gelu(Tensor x, str approximate) -> (Tensor y)", _gelu_gradient, "x")
def _gelu(run: Run, x: Tensor, approximate: str) -> Tensor:
    run("gelu", x=x, approximate=approximate, y=(y := new_like(x)))
    return y


def gelu(x: Tensor, approximate: str = "tanh") -> Tensor:
    """approximate: "tanh", or "erf" for the exact function."""
    return _gelu(as_rows(x), approximate).view_as(x)


def _glu_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    da = new_like(dy)
    db = new_like(dy)
    settings = {"mode": saved.mode, "alpha": saved.alpha, "limit": saved.limit}
    call("glu_backward", a=saved.a, b=saved.b, dy=as_rows(dy), da=da, db=db, **settings)
    return {"a": da, "b": db}


@operator("glu(Tensor a, Tensor b, str mode, float alpha, float limit) -> (Tensor y)", _glu_gradient, "a b")
def _glu(run: Run, a: Tensor, b: Tensor, mode: str, alpha: float, limit: float) -> Tensor:
    run("glu", a=a, b=b, mode=mode, alpha=alpha, limit=limit, y=(y := new_like(a)))
    return y


def glu(
    gate: Tensor, up: Tensor, mode: str = "swiglu", *, alpha: float = 1.702, limit: float = 7.0
) -> Tensor:
    """A gated unit. `quixi info glu` lists the modes; alpha and limit are swiglu_oai's."""
    return _glu(as_rows(gate), as_rows(up), mode, alpha, limit).view_as(gate)


_ATTENTION_SETTINGS = ("causal", "scale", "window", "softcap", "cu_q", "cu_k")


def _attention_gradient(saved: Any, do: Tensor) -> dict[str, Tensor]:
    given = {name: getattr(saved, name) for name in ("q", "k", "v", "o", "lse", *_ATTENTION_SETTINGS)}
    found = {name: new_like(given[name]) for name in "qkv"}
    call("attention_backward", do=do.contiguous(), dq=found["q"], dk=found["k"], dv=found["v"], **given)
    return found


@operator(
    "attention(Tensor q, Tensor k, Tensor v, bool causal, float? scale, int window, float softcap, "
    "Tensor? cu_q, Tensor? cu_k) -> (Tensor o, Tensor lse)",
    _attention_gradient,
    "q k v o lse cu_q cu_k",
)
def _attention(run: Run, q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    lse_shape = q.shape[:2] if q.dim() == 3 else (q.shape[0], q.shape[2], q.shape[1])
    o, lse = new_like(q), q.new_empty(lse_shape, dtype=torch.float32)
    run("attention", q=q, k=k, v=v, o=o, lse=lse, **dict(zip(_ATTENTION_SETTINGS, settings, strict=True)))
    return o, lse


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
    return _attention(q, k, v, causal, scale, window, softcap, cu_q, cu_k)[0]


def _embedding_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    dtable = dy.new_empty(saved.table.shape, dtype=torch.float32)
    call("embedding_backward", ids=saved.ids, dy=as_rows(dy), dtable=dtable)
    return {"table": dtable.to(dy.dtype)}


@operator("embedding(Tensor ids, Tensor table) -> (Tensor out)", _embedding_gradient, "ids table")
def _embedding(run: Run, ids: Tensor, table: Tensor) -> Tensor:
    run(
        "embedding_lookup", ids=ids, table=table, out=(out := table.new_empty((ids.shape[0], table.shape[1])))
    )
    return out


def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """Rows of a dense table. An id outside it reads as zeros."""
    return _embedding(as_indices(ids.reshape(-1), table.shape[0]), table).view(*ids.shape, table.shape[1])
