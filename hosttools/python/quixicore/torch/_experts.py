"""How transformers 5 keeps an MoE layer's experts: in one module, as two stacked parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._cutting import EXPERTS, ROWS, as_stack, join, take_rows
from .._errors import Error
from .._weights import Weights
from ._functional import glu
from ._modules import QuantExperts, QuantLinear

_PARTS = ("gate_proj", "up_proj", "down_proj")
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


def _from_separate(module: nn.Module, experts: Sequence[Sequence[Weights]]) -> nn.Module:
    """From each expert's gate, up and down. Only those of one format, scale and order can be stacked."""
    try:
        gate_up = join([as_stack(join([gate, up], ROWS)) for gate, up, _ in experts], EXPERTS)
        down = join([as_stack(down) for _, _, down in experts], EXPERTS)
    except Error:
        return SeparateExperts(experts, expert_settings(module))
    return QuantExperts(gate_up, down, **expert_settings(module))


def _from_stacks(module: nn.Module, parts: list[Weights], biases: dict[str, Tensor]) -> QuantExperts:
    *ups, down = parts
    up = ups[0] if len(ups) == 1 else join(ups, ROWS)
    order = gate_first(module, up.shape[1])
    bias_up = biases["gate_up_proj_bias"][:, order] if biases else None
    up = up if order == sorted(order) else take_rows(up, order)
    return QuantExperts(up, down, bias_up, biases.get("down_proj_bias"), **expert_settings(module))


def _fill_dense(module: nn.Module, groups: list[list[Any]], biases: dict[str, Tensor]) -> nn.Module:
    def dense(value: Any) -> Any:
        if not isinstance(value, Weights):
            return value if value.dim() == 3 else value[None]
        decoded = dense(value.dequantize(module.down_proj.dtype))
        return decoded.mT if takes_transposed(module) else decoded

    ups = torch.cat([torch.cat([dense(value) for value in group[:-1]], 1) for group in groups])
    downs = torch.cat([dense(group[-1]) for group in groups])
    for part, value in ({"gate_up_proj": ups, "down_proj": downs} | biases).items():
        setattr(module, part, nn.Parameter(value.to(getattr(module, part).dtype)))
    return module


def loaded_experts(name: str, module: nn.Module, parts: dict[str, Any]) -> nn.Module:
    """From a checkpoint's tensors under the module's name. The experts stay packed if all of them are."""

    def take(part: str) -> Any:
        if part not in parts:
            raise Error(f"the checkpoint has no {name}.{part}")
        return parts[part]

    if "gate_up" in parts:  # The state dict of QuantExperts.
        biases_kept = parts.get("bias_up"), parts.get("bias_down")
        return QuantExperts(take("gate_up"), take("down"), *biases_kept, **expert_settings(module))
    separate = f"0.{_PARTS[0]}" in parts
    prefixes = [f"{index}." for index in range(module.down_proj.shape[0])] if separate else [""]
    names = ("gate_up_proj", "down_proj") if "gate_up_proj" in parts else _PARTS
    groups = [[take(prefix + part) for part in names] for prefix in prefixes]
    biases = {part: take(part) for part in ("gate_up_proj_bias", "down_proj_bias") if hasattr(module, part)}
    if not all(isinstance(value, Weights) for group in groups for value in group):
        return _fill_dense(module, groups, biases)
    return _from_separate(module, groups) if separate else _from_stacks(module, groups[0], biases)
