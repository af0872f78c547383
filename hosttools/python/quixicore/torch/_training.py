"""The loss and dropout, with autograd."""

from typing import Any

import torch
from torch import Tensor

from ._dispatch import Run, as_rows, call, new_like, operator

_LOSS_SETTINGS = ("ignore_index", "label_smoothing", "z_loss", "softcap")


def _cross_entropy_gradient(saved: Any, dloss: Tensor) -> dict[str, Tensor]:
    given = {name: getattr(saved, name) for name in ("logits", "target", "lse", *_LOSS_SETTINGS)}
    call(
        "cross_entropy_backward",
        dloss=dloss.contiguous(),
        dlogits=(dlogits := new_like(saved.logits)),
        **given,
    )
    return {"logits": dlogits}


@operator(
    "cross_entropy(Tensor logits, Tensor target, int ignore_index, float label_smoothing, float z_loss, "
    "float softcap) -> (Tensor loss, Tensor lse)",
    _cross_entropy_gradient,
    "logits target lse",
)
def _cross_entropy(run: Run, logits: Tensor, target: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    loss, lse = (logits.new_empty(target.shape, dtype=torch.float32) for _ in range(2))
    named = dict(zip(_LOSS_SETTINGS, settings, strict=True))
    run("cross_entropy", logits=logits, target=target, loss=loss, lse=lse, **named)
    return loss, lse


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float = 0.0,
) -> Tensor:
    """The f32 loss of each row of logits [..., V]. On a GPU it is NaN where the target is out of range."""
    targets = target.reshape(-1).contiguous()
    return _cross_entropy(as_rows(logits), targets, ignore_index, label_smoothing, z_loss, softcap)[
        0
    ].view_as(target)


def _dropout_gradient(saved: Any, dy: Tensor) -> dict[str, Tensor]:
    return {"x": _dropout(as_rows(dy), saved.p, saved.seed, saved.device_seed)}


@operator(
    "dropout(Tensor x, float p, SymInt seed, Tensor? device_seed) -> (Tensor y)",
    _dropout_gradient,
    "device_seed",
)
def _dropout(run: Run, x: Tensor, p: float, seed: int, device_seed: Tensor | None) -> Tensor:
    run("dropout", x=x, p=p, seed=seed if device_seed is None else device_seed, y=(y := new_like(x)))
    return y


def dropout(x: Tensor, p: float, seed: int | Tensor) -> Tensor:
    """The mask follows from the seed alone, so change it for each call. A tensor is one uint32."""
    if isinstance(seed, Tensor):  # The caller may advance it before the backward pass.
        return _dropout(as_rows(x), p, 0, seed.clone() if x.requires_grad else seed).view_as(x)
    return _dropout(as_rows(x), p, seed, None).view_as(x)
