"""Modules whose weights are packed."""

from typing import Any

import torch
from torch import Tensor, nn

from .._errors import Error
from .._weights import Weights
from ._encoding import empty_weights, encode
from ._packed import PackedWeight
from ._products import experts


def _held(weights: Weights | PackedWeight, axes: int, dtype: torch.dtype | None = None) -> PackedWeight:
    if len(weights.shape) != axes:
        raise Error(f"these weights must have {axes} axes, but are {list(weights.shape)}")
    return weights if isinstance(weights, PackedWeight) else PackedWeight(weights, dtype)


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
        self._set_up(empty_weights(format, (out_features, in_features), device), zeros, dtype)

    def _set_up(
        self, weights: Weights | PackedWeight, bias: Tensor | None, dtype: torch.dtype | None
    ) -> None:
        nn.Module.__init__(self)
        self.weight = _held(weights, 2, dtype)
        self.out_features, self.in_features = self.weight.shape
        self.register_parameter("bias", _as_parameter(bias))

    @classmethod
    def from_weights(cls, weights: Weights | PackedWeight, bias: Tensor | None = None) -> "QuantLinear":
        """Another module's `weight` is shared with it."""
        layer = cls.__new__(cls)
        layer._set_up(weights, bias, None if bias is None else bias.dtype)
        return layer

    @classmethod
    def from_linear(
        cls, dense: nn.Linear, format: str, *, importance: Tensor | None = None, search: bool = False
    ) -> "QuantLinear":
        weights = encode(dense.weight, format, importance, search)
        return cls.from_weights(PackedWeight(weights, dense.weight.dtype), dense.bias)

    def reset_parameters(self) -> None:
        """Packed weights have no random start."""

    def forward(self, input: Tensor) -> Tensor:
        return self.weight.multiply(input, self.bias)


class QuantEmbedding(nn.Embedding):
    """Decodes rows of a packed table to the module's dtype.

    An id outside the table raises IndexError on the CPU, and gives a row of NaN on a GPU.
    """

    weight: PackedWeight
    _like: Tensor
    padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse = None, None, 2.0, False, False

    def __init__(self, weights: Weights | PackedWeight, dtype: torch.dtype | None = None) -> None:
        nn.Module.__init__(self)
        self.weight = _held(weights, 2, dtype)
        self.num_embeddings, self.embedding_dim = self.weight.shape
        # Empty, but it follows half() and to(). No state dict would take it off the meta device.
        device = "cpu" if self.weight.is_meta else self.weight.device
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)

    def reset_parameters(self) -> None:
        """Packed weights have no random start."""

    def forward(self, input: Tensor) -> Tensor:
        return self.weight.rows(input, self._like.dtype)


class QuantExperts(nn.Module):
    """The experts of an MoE layer. They are frozen; their input and the routing weights get gradients.

    gate_up: [E, 2 I, K], the gate's rows first. down: [E, K, I]. The biases are [E, 2 I] and [E, K].
    settings: mode, alpha and limit, as for `glu`.
    """

    bias_up: Tensor | None
    bias_down: Tensor | None

    def __init__(
        self,
        gate_up: Weights | PackedWeight,
        down: Weights | PackedWeight,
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
        (up, up_constant), (down, down_constant) = self.gate_up.operand(x.device), self.down.operand(x.device)
        biases = self.bias_up, self.bias_down
        constant, activations = up_constant and down_constant, self.gate_up.activations
        return experts(x, ids, weights, (up, down), biases, constant, activations, **self.settings)
