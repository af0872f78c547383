"""Modules whose weights are packed."""

from typing import Any

import torch
from torch import Tensor, nn

from .._errors import Error
from .._weights import Weights
from ._custom_op import call
from ._functional import linear
from ._packed import PackedWeight, empty_weights, packed_like


def _held(weights: Weights | PackedWeight, axes: int) -> PackedWeight:
    if len(weights.shape) != axes:
        raise Error(f"these weights must have {axes} axes, but are {list(weights.shape)}")
    return weights if isinstance(weights, PackedWeight) else PackedWeight(weights)


def _as_parameter(tensor: Tensor | None) -> nn.Parameter | None:
    return tensor if tensor is None or isinstance(tensor, nn.Parameter) else nn.Parameter(tensor)


class QuantLinear(nn.Linear):
    """A linear layer with packed weights, which are frozen. Its input and its bias get gradients.

    This constructor makes zeros, for load_state_dict to replace.
    """

    weight: PackedWeight

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        format: str,
    ) -> None:
        zeros = torch.zeros(out_features, device=device, dtype=dtype) if bias else None
        self._set_up(empty_weights(format, (out_features, in_features), device), zeros)

    def _set_up(self, weights: Weights | PackedWeight, bias: Tensor | None) -> None:
        nn.Module.__init__(self)
        self.weight = _held(weights, 2)
        self.out_features, self.in_features = self.weight.shape
        self.register_parameter("bias", _as_parameter(bias))

    @classmethod
    def from_weights(cls, weights: Weights | PackedWeight, bias: Tensor | None = None) -> "QuantLinear":
        """Another module's `weight` is shared with it."""
        layer = cls.__new__(cls)
        layer._set_up(weights, bias)
        return layer

    @classmethod
    def from_linear(
        cls, dense: nn.Linear, format: str, *, importance: Tensor | None = None, search: bool = False
    ) -> "QuantLinear":
        return cls.from_weights(
            packed_like(dense.weight, format, importance=importance, search=search), dense.bias
        )

    def reset_parameters(self) -> None:
        """Packed weights have no random start."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class QuantEmbedding(nn.Module):
    """Decodes rows of a packed table to the module's dtype. An id outside the table reads as zeros."""

    _like: Tensor

    def __init__(self, weights: Weights | PackedWeight, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.weight = _held(weights, 2)
        self.num_embeddings, self.embedding_dim = self.weight.shape
        # Empty, but it follows half() and to(). No state dict would take it off the meta device.
        device = "cpu" if self.weight.data.is_meta else self.weight.device
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        out = input.new_empty((input.numel(), self.embedding_dim), dtype=self._like.dtype)
        call("quantized_embedding", table=self.weight, ids=input.reshape(-1).int().contiguous(), out=out)
        if self.weight.perm is not None:
            out = out[:, self.weight.perm.argsort()]
        return out.view(*input.shape, self.embedding_dim)


class _WithoutGradient(torch.autograd.Function):
    """Fails in the backward pass, where silence would train the layers below on nothing."""

    @staticmethod
    def forward(context: Any, out: Tensor, *inputs: Tensor) -> Tensor:
        return out.clone()

    @staticmethod
    def backward(context: Any, dy: Tensor) -> Any:
        raise Error("QuantExperts has no backward kernel")


class QuantExperts(nn.Module):
    """The experts of an MoE layer, for inference.

    gate_up: [E, 2 I, K], the gate's rows first. down: [E, K, I]. The biases are [E, 2 I] and [E, K].
    settings: mode, alpha and limit, as for `glu`.
    """

    bias_up: Tensor | None
    bias_down: Tensor | None

    def __init__(
        self,
        gate_up: Weights,
        down: Weights,
        bias_up: Tensor | None = None,
        bias_down: Tensor | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.gate_up, self.down = _held(gate_up, 3), _held(down, 3)
        if gate_up.perm is not None or down.perm is not None:
            raise Error("experts cannot have a perm")
        self.num_experts = gate_up.shape[0]
        self.settings = settings
        self.register_buffer("bias_up", None if bias_up is None else bias_up.detach())
        self.register_buffer("bias_down", None if bias_down is None else bias_down.detach())

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """For each token of x [T, K], the weighted sum of the experts ids [T, k]. Id -1 adds nothing."""
        out = x.new_empty(x.shape)
        call(
            "moe_layer",
            x=x.detach().contiguous(),
            w_up=self.gate_up,
            w_down=self.down,
            ids=ids.int().contiguous(),
            weights=weights.detach().float().contiguous(),
            bias_up=None if self.bias_up is None else self.bias_up.to(x.dtype),
            bias_down=None if self.bias_down is None else self.bias_down.to(x.dtype),
            out=out,
            **self.settings,
        )
        if (
            torch.is_grad_enabled()
            and (x.requires_grad or weights.requires_grad)
            and not torch.compiler.is_compiling()
        ):
            out = _WithoutGradient.apply(out, x, weights)
        return out
