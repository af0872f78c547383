"""Plain functions for the commonest operations."""

from typing import Any

import numpy

from ._errors import Error
from ._frameworks import Array, copy_beside, dtype_of, empty_beside, framework_of, gpu_of
from ._operations import DEFAULT_OPTIONS, ops
from ._registry import FORMAT, description
from ._weights import PlaneShapes, Weights, header_of, new_planes


def quantize(
    dense: Array, format: str, *, importance: Array = None, search: bool = False, prepare: bool = True
) -> Weights:
    """Encodes [N, K] or [E, N, K] where it is, and waits, so that NaN and infinity are errors on a GPU too.

    importance: K values in f32, which say how much each column's error matters.
    search: looks for the least error, even where the format has standard bytes.
    prepare: gives the layout of the fast kernels. Otherwise `data` is the canonical bytes.
    """
    weights = encode_with_planes(dense, format, new_planes(format, dense.shape), importance, search)
    return weights.prepare() if prepare else weights


def encode_with_planes(
    dense: Array, format: str, likes: PlaneShapes, importance: Array, search: bool
) -> Weights:
    dense = framework_of(dense).contiguous(dense)
    on_gpu = gpu_of(dense) is not None
    shape = tuple(dense.shape)
    header, stored = header_of(format, shape, prepared=False)
    planes = {name: empty_beside(dense, *like) for name, like in likes.items()}
    weights = Weights._of(header, shape, empty_beside(dense, stored, "u8"), planes, None)
    status = copy_beside(dense, numpy.zeros(1, numpy.int32)) if on_gpu else None
    ops.quantize.with_options(status=status)(dense=dense, w=weights, importance=importance, search=search)
    if status is not None and status.item() != 0:
        raise Error(f"quantize/{format}: a weight is not finite, or an importance is negative or not finite")
    return weights


def _as_weights(w: Weights | Array, format: str | None, cols: int) -> Weights:
    if isinstance(w, Weights):
        if format is not None and format.lower() != w.format.lower():
            raise Error(f"the weights are in {w.format}, not {format}")
        return w
    if dtype_of(w) != "u8":
        raise Error(f"w is {dtype_of(w)}, not packed; pack it once with quixicore.quantize(w, format)")
    if format is None:
        raise Error("w is plain bytes, so their format must be given")
    described = description(FORMAT, format)
    row_bytes = header_of(format, (0, cols), prepared=False)[1][-1]
    if row_bytes == 0 or w.nbytes % row_bytes != 0 or (w.ndim == 2 and w.shape[1] != row_bytes):
        raise Error(f"w is {list(w.shape)}, but {cols} columns in {format} make rows of {row_bytes} bytes")
    return Weights(format, (w.nbytes // row_bytes * described["block_rows"], cols), w)


def qgemm(x: Array, w: Weights | Array, format: str | None = None, **more: Any) -> Array:
    """x [..., K] times the transpose of w [N, K], which is `Weights`, or canonical bytes in that format.

    `more` are other arguments of the operation, such as bias, activation, residual or y.
    """
    if format is not None or type(w) is not Weights:
        w = _as_weights(w, format, x.shape[-1])
    if x.ndim == 2:  # Decoding is bound by the host, so this case saves a Python call.
        return ops.qgemm._call({"x": x, "w": w, "perm": w.perm, **more}, DEFAULT_OPTIONS)
    if "y" in more:
        raise Error("with y given, x must be [M, K]")
    if more.get("residual") is not None:
        more["residual"] = more["residual"].reshape(-1, w.shape[-2])
    return ops.qgemm(x=x.reshape(-1, x.shape[-1]), w=w, perm=w.perm, **more).reshape(
        *x.shape[:-1], w.shape[-2]
    )


def lm_head_sample(
    h: Array,
    w: Weights | Array,
    format: str | None = None,
    *,
    temperature: float | Array = 0.0,
    top_k: int = 0,
    top_p: float | Array = None,
    seed: int | Array = 0,
    offset: Array = None,
    bias: Array = None,
) -> Array:
    """A token for each row of h [T, K], from the logits of w [V, K], which are never stored.

    Temperature 0 is greedy. top_p needs a top_k. A draw depends only on the logits, `seed` and `offset`, so
    change one of those for each step.
    """
    w = _as_weights(w, format, h.shape[-1])
    if isinstance(temperature, int | float) and temperature == 0:
        return ops.quantized_lm_head_sample(h=h, wq=w, bias=bias)
    mode = "top_p" if top_p is not None else "top_k" if top_k != 0 else "categorical"
    return ops.quantized_lm_head_sample(
        h=h,
        wq=w,
        bias=bias,
        mode=mode,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        offset=offset,
    )
