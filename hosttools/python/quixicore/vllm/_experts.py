"""MoE layers. vLLM routes the tokens and exchanges them among processes, and `moe_layer` does the rest."""

from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, UnquantizedFusedMoEMethod
from vllm.model_executor.utils import set_weight_attrs

from .._cutting import COLUMNS, EXPERTS, ROWS, as_stack, join, narrow
from .._errors import Error
from .._weights import Weights
from ..torch._experts import gate_first
from ..torch._modules import QuantExperts
from . import METHOD
from ._row_map import Piece, RowMap

STACKS = ("w13_weight", "w2_weight")  # The gate's and up rows, and the down ones.
_MODES = {"silu": "swiglu", "gelu": "geglu_erf", "gelu_tanh": "geglu", "swigluoai": "swiglu_oai"}


class QuixiExpertsMethod(FusedMoEMethodBase):
    def create_weights(
        self,
        layer: nn.Module,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        inner = intermediate_size_per_partition
        shapes = {"w13": ((1 + self.moe.is_act_and_mul) * inner, hidden_size), "w2": (hidden_size, inner)}
        for name, shape in shapes.items():
            tensors = {"weight": torch.empty(num_experts, *shape, dtype=params_dtype, device="meta")}
            if self.moe.has_bias:
                tensors["bias"] = torch.zeros(num_experts, shape[0], dtype=params_dtype)
            for kind, tensor in tensors.items():
                parameter = nn.Parameter(tensor, requires_grad=False)
                set_weight_attrs(parameter, attributes)
                layer.register_parameter(f"{name}_{kind}", parameter)

    def maybe_roundup_sizes(
        self, hidden_size: int, intermediate_size_per_partition: int, *_: Any
    ) -> tuple[int, int]:
        return hidden_size, intermediate_size_per_partition

    def maybe_make_prepare_finalize(self, *_: Any, **__: Any) -> None:
        """Without one, data-parallel processes gather their tokens and scatter the sums."""

    def get_fused_moe_quant_config(self, layer: nn.Module) -> None:
        """Activations are not quantized."""

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        if not hasattr(layer, "packed"):
            raise Error(f"--quantization {METHOD} needs --load-format {METHOD}")

    def apply(
        self, layer: nn.Module, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: Any
    ) -> Tensor:
        """vLLM runs the shared experts itself."""
        if layer.apply_router_weight_on_input:
            x, topk_weights = x * topk_weights.to(x.dtype), torch.ones_like(topk_weights)
        if layer.expert_map is not None:  # It has -1, which adds nothing, for the experts of other processes.
            topk_ids = torch.where(topk_ids < 0, topk_ids, layer.expert_map[topk_ids])
        if (
            topk_ids.shape[1] > layer.packed.num_experts
        ):  # The layer takes no more choices than it has experts.
            topk_ids, places = topk_ids.topk(layer.packed.num_experts, dim=1)
            topk_weights = topk_weights.gather(1, places)
        return layer.packed(x, topk_ids, topk_weights)


def _settings(layer: nn.Module) -> dict[str, Any]:
    name = layer.activation.value
    if name not in _MODES:
        raise Error(f"experts with the activation {name} are not supported")
    if layer.apply_router_weight_on_input and layer.top_k > 1:
        raise Error("experts that weight their input must be chosen one at a time")
    if layer.swiglu_alpha is not None or layer.swiglu_beta is not None:
        raise Error("experts with swiglu_alpha or swiglu_beta are not supported")
    if layer.swiglu_limit is None:
        return {"mode": _MODES[name]}
    if name != "silu":
        raise Error(f"experts with the activation {name} and a swiglu_limit are not supported")
    return {"mode": "swiglu_clamp", "limit": float(layer.swiglu_limit)}


def _own_columns(piece: Piece, width: int) -> Weights:
    if piece.weights.perm is not None:
        raise Error("experts with act-order are not supported")
    if piece.weights.shape[1] == width:
        return piece.weights
    try:
        return narrow(piece.weights, COLUMNS, piece.first_column, piece.first_column + width)
    except Error as error:
        raise Error(f"{error}; --enable-expert-parallel leaves each expert whole") from None


def _stack(rows: RowMap, operation: str, interleaved: bool = False) -> Weights:
    rows.require(operation)
    if len(rows.formats) > 1:
        raise Error(f"its experts must be in one format, but are in {' and '.join(sorted(rows.formats))}")
    addresses = rows.addresses[:, gate_first(rows.shape[1])] if interleaved else rows.addresses
    experts = [
        as_stack(join([_own_columns(piece, rows.width) for piece in rows.pieces(own)], ROWS))
        for own in addresses
    ]
    return join(experts, EXPERTS)


def install_experts(layer: nn.Module, up: RowMap, down: RowMap) -> None:
    for name in STACKS:
        delattr(layer, name)
    if up.values is not None or down.values is not None:  # A layer of experts is packed whole or not at all.
        for name, rows in zip(STACKS, (up, down), strict=True):
            setattr(layer, name, nn.Parameter(rows.decoded(), requires_grad=False))
        layer.quant_method = UnquantizedFusedMoEMethod(layer.moe_config)
        return
    settings = _settings(layer)
    interleaved = settings["mode"] == "swiglu_oai"
    bias_up, bias_down = (getattr(layer, name, None) for name in ("w13_bias", "w2_bias"))
    if bias_up is not None and interleaved:
        bias_up = bias_up[:, gate_first(bias_up.shape[1])]
    stacks = _stack(up, "moe_grouped_qswiglu", interleaved), _stack(down, "moe_grouped_qgemm")
    layer.packed = QuantExperts(*stacks, bias_up, bias_down, **settings)
