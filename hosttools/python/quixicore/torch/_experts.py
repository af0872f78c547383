"""How transformers 5 keeps an MoE layer's experts: in one module, as stacked parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._cutting import ROWS, expert_of, narrow
from .._registry import has_kernel
from ._functional import glu
from ._modules import QuantExperts, QuantLinear
from ._packed import PackedWeight

FUSED = ("gate_up_proj", "down_proj")
_MODES = {"SiLU": "swiglu", "SiLUActivation": "swiglu", "GELUTanh": "geglu", "GELUActivation": "geglu_erf"}
# A stack, or for each expert its gate and up matrices or its down one.
Stack = PackedWeight | list[list[PackedWeight]]


def interleaves(module: nn.Module) -> bool:
    """gpt-oss alternates the gate's rows with the others."""
    return type(module).__name__ == "GptOssExperts"


def _is_llama4(module: nn.Module) -> bool:
    return type(module).__name__ == "Llama4TextExperts"


def takes_transposed(module: nn.Module) -> bool:
    return _is_llama4(module) or getattr(module, "is_transposed", False)


def has_fused_kernel(module: nn.Module) -> bool:
    """Whether `moe_layer` computes what the module does."""
    if not all(module._parameters.get(name) is not None for name in FUSED):
        return False
    plain_gate = getattr(getattr(module, "_apply_gate", None), "__name__", "") == "_default_apply_gate"
    usual = _is_llama4(module) or (plain_gate and not module.is_transposed and not module.has_bias)
    return interleaves(module) or (usual and type(getattr(module, "act_fn", None)).__name__ in _MODES)


def looped_parameters(module: nn.Module) -> list[str]:
    """The stacks of a module whose own code gives `linear` one expert at a time."""
    known = hasattr(module, "is_transposed") or type(module).__name__ in (
        "LongcatFlashExperts",
        "JetMoeParallelExperts",
    )
    if not known or takes_transposed(module):
        return []
    return [name for name, each in module._parameters.items() if each is not None and each.dim() == 3]


def gate_first(rows: int) -> Tensor:
    """Of interleaved rows, the order that puts the gate's before the others."""
    return torch.arange(rows, device="cpu").view(-1, 2).T.flatten()


class SeparateExperts(nn.Module):
    """For experts that cannot be stacked. It waits for the GPU, so no graph can hold it."""

    def __init__(self, experts: Sequence[Sequence[QuantLinear]], settings: dict[str, Any]) -> None:
        super().__init__()
        self.experts = nn.ModuleList(map(nn.ModuleList, experts))
        self.settings = settings

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        out = torch.zeros_like(x, dtype=torch.float32)
        for index in ids[ids >= 0].unique().tolist():
            (gate, up, down), (tokens, places) = self.experts[index], torch.where(ids == index)
            y = down(glu(gate(x[tokens]), up(x[tokens]), **self.settings))
            out.index_add_(0, tokens, y.float() * weights[tokens, places, None].float())
        return out.to(x.dtype)


def _route_by_position(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Llama 4 gives every expert every token, as zeros where it was not chosen. Those need no product."""
    ids = torch.arange(count, device=x.device).repeat_interleave(x.shape[0] // count)
    return torch.where(x.any(1), ids, -1)[:, None], x.new_ones((x.shape[0], 1), dtype=torch.float32)


class Llama4Experts(QuantExperts):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x, *_route_by_position(x, self.num_experts))


class SeparateLlama4Experts(SeparateExperts):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x, *_route_by_position(x, len(self.experts)))


def _one_by_one(stack: Stack, parts: int) -> list[list[PackedWeight]]:
    if isinstance(stack, list):
        return stack
    weights, rows = stack.weights, stack.shape[1] // parts
    return [
        [
            PackedWeight(narrow(expert_of(weights, index), ROWS, part * rows, (part + 1) * rows), stack.dtype)
            for part in range(parts)
        ]
        for index in range(stack.shape[0])
    ]


def packed_experts(module: nn.Module, up: Stack, down: Stack, biases: Sequence[Tensor | None]) -> nn.Module:
    """`up` has the gate's rows first; the biases are as the module has them."""
    if interleaves(module):
        settings = {"mode": "swiglu_oai", "alpha": float(module.alpha), "limit": float(module.limit)}
    else:
        settings = {"mode": _MODES[type(module.act_fn).__name__]}
    bias_up, bias_down = biases
    if bias_up is not None and interleaves(module):
        bias_up = bias_up[:, gate_first(bias_up.shape[1])]
    if (
        isinstance(up, PackedWeight)
        and isinstance(down, PackedWeight)
        and up.perm is down.perm is None
        and has_kernel(up.format, "moe_grouped_qswiglu")
        and has_kernel(down.format, "moe_grouped_qgemm")
    ):
        return (Llama4Experts if _is_llama4(module) else QuantExperts)(
            up, down, bias_up, bias_down, **settings
        )
    all_biases = [*((None, None) if bias_up is None else bias_up.chunk(2, 1)), bias_down]
    experts = [
        [
            QuantLinear.from_weights(weight, None if bias is None else bias[index].detach().clone())
            for weight, bias in zip((*gate_and_up, *own_down), all_biases, strict=True)
        ]
        for index, (gate_and_up, own_down) in enumerate(
            zip(_one_by_one(up, 2), _one_by_one(down, 1), strict=True)
        )
    ]
    return (SeparateLlama4Experts if _is_llama4(module) else SeparateExperts)(experts, settings)
