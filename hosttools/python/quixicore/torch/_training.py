"""The loss and dropout, with autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._custom_op import call
from ._functional import _like, _rows


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, target: Tensor, settings: dict[str, Any]) -> Tensor:
        # On a GPU a target out of range leaves its row unwritten.
        loss, lse = (logits.new_full(target.shape, torch.nan, dtype=torch.float32) for _ in range(2))
        call("cross_entropy", logits=logits, target=target, loss=loss, lse=lse, **settings)
        context.save_for_backward(logits, target, lse)
        context.settings = settings
        return loss

    @staticmethod
    @once_differentiable
    def backward(context: Any, dloss: Tensor) -> tuple[Tensor, None, None]:
        logits, target, lse = context.saved_tensors
        dlogits = _like(logits)
        given = {"logits": logits, "target": target, "lse": lse, "dloss": dloss.contiguous()}
        call("cross_entropy_backward", dlogits=dlogits, **given, **context.settings)
        return dlogits, None, None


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
    settings = {
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "z_loss": z_loss,
        "softcap": softcap,
    }
    loss: Tensor = _CrossEntropy.apply(_rows(logits), target.reshape(-1).contiguous(), settings)
    return loss.view(target.shape)


def _dropped(x: Tensor, p: float, seed: int | Tensor) -> Tensor:
    y = _like(x)
    call("dropout", x=x, p=p, seed=seed, y=y)
    return y


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, p: float, seed: int | Tensor) -> Tensor:
        # The caller may advance a seed before the backward pass.
        context.p, context.seed = p, seed.clone() if isinstance(seed, Tensor) else seed
        return _dropped(x, p, seed)

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        return _dropped(_rows(dy), context.p, context.seed), None, None


def dropout(x: Tensor, p: float, seed: int | Tensor) -> Tensor:
    """The mask follows from the seed alone, so change it for each call. A tensor is one uint32."""
    y: Tensor = _Dropout.apply(_rows(x), p, seed)
    return y.view(x.shape)
