"""How transformers 5 keeps an MoE layer's experts: in one module, as two stacked parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._cutting import EXPERTS, ROWS, as_stack, join
from .._errors import Error
from .._weights import Weights
from ._functional import glu
from ._modules import QuantExperts, QuantLinear

_MODES = {"SiLU": "swiglu", "SiLUActivation": "swiglu", "GELUTanh": "geglu", "GELUActivation": "geglu_erf"}


def _is_gpt_oss(module: nn.Module) -> bool:
    return type(module).__name__ == "GptOssExperts"


def is_stacked_experts(module: nn.Module) -> bool:
    """Of a kind whose arithmetic is known."""
    stacked = all(torch.is_tensor(getattr(module, name, None)) for name in ("gate_up_proj", "down_proj"))
    plain_gate = getattr(getattr(module, "_apply_gate", None), "__name__", "") == "_default_apply_gate"
    usual = (
        plain_gate and not module.is_transposed and type(getattr(module, "act_fn", None)).__name__ in _MODES
    )
    return stacked and (usual or _is_gpt_oss(module))


def takes_transposed(module: nn.Module) -> bool:
    return _is_gpt_oss(module)


def gate_first(module: nn.Module, rows: int) -> list[int]:
    """The order that puts the gate's rows before the others. gpt-oss alternates them."""
    return [*range(0, rows, 2), *range(1, rows, 2)] if _is_gpt_oss(module) else list(range(rows))


def expert_settings(module: nn.Module) -> dict[str, Any]:
    if _is_gpt_oss(module):
        return {"mode": "swiglu_oai", "alpha": float(module.alpha), "limit": float(module.limit)}
    return {"mode": _MODES[type(module.act_fn).__name__]}


class SeparateExperts(nn.Module):
    """For experts that cannot be stacked. It waits for the GPU, so no graph can hold it."""

    def __init__(self, experts: Sequence[Sequence[Weights]], settings: dict[str, Any]) -> None:
        super().__init__()
        self.experts = nn.ModuleList(nn.ModuleList(map(QuantLinear.from_weights, each)) for each in experts)
        self.settings = settings

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        out = torch.zeros_like(x, dtype=torch.float32)
        for index in ids[ids >= 0].unique().tolist():
            (gate, up, down), (tokens, places) = self.experts[index], torch.where(ids == index)
            y = down(glu(gate(x[tokens]), up(x[tokens]), **self.settings))
            out.index_add_(0, tokens, y.float() * weights[tokens, places, None].float())
        return out.to(x.dtype)


def from_separate(module: nn.Module, experts: Sequence[Sequence[Weights]]) -> nn.Module:
    """From each expert's gate, up and down. Only those of one format, scale and order can be stacked."""
    try:
        gate_up = join([as_stack(join([gate, up], ROWS)) for gate, up, _ in experts], EXPERTS)
        down = join([as_stack(down) for _, _, down in experts], EXPERTS)
    except Error:
        return SeparateExperts(experts, expert_settings(module))
    return QuantExperts(gate_up, down, **expert_settings(module))
