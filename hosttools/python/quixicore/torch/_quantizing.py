"""Packs the weights of a model that is in memory."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .. import _native
from .._errors import Error
from .._registry import registry
from ._experts import expert_settings, gate_first, is_stacked_experts, takes_transposed
from ._modules import QuantEmbedding, QuantExperts, QuantLinear
from ._packed import PackedWeight, packed_like

Model = TypeVar("Model", bound=nn.Module)
_DENSE = ("keep", "f32", "f16", "bf16")


def is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is [K, N]."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def is_replaceable(module: nn.Module) -> bool:
    """A subclass may compute something else, or be read by its parent, as MultiheadAttention's output is."""
    return (
        type(module) is nn.Linear
        or is_conv1d(module)
        or (type(module) is nn.Embedding and module.max_norm is None)
    )


def replacement(module: nn.Module, weight: PackedWeight) -> nn.Module:
    if isinstance(module, nn.Embedding):
        return QuantEmbedding(weight, module.weight.dtype).train(module.training)
    return QuantLinear.from_weights(weight, module.bias).train(module.training)


def replace(model: nn.Module, name: str, module: nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(model.get_submodule(parent), child, module)
    # transformers can tie only parameters. A packed pair stays tied by sharing its weight.
    for record in ("_tied_weights_keys", "all_tied_weights_keys"):
        if isinstance(ties := getattr(model, record, None), dict):
            setattr(
                model,
                record,
                {target: source for target, source in ties.items() if target != f"{name}.weight"},
            )


def guess_importance(dense: Tensor) -> Tensor | None:
    """As `quixi quantize` does, except that a stack's experts share it."""
    if dense.is_meta or dense.numel() == 0:
        return None
    rows, weights = tuple(range(dense.dim() - 1)), dense.detach()
    peaks = torch.maximum(weights.amax(rows), -weights.amin(rows))
    norm = torch.linalg.vector_norm(weights, dim=-1, dtype=torch.float32).double().norm().item()
    guess = _native.guess_importance(peaks.tolist(), norm / dense.numel() ** 0.5)
    return torch.tensor(guess) if guess else None


class _Packer:
    def __init__(self, recipe: _native.Recipe, importance: Mapping[str, Tensor] | None, search: bool) -> None:
        self.recipe, self.importance, self.search = recipe, importance, search

    def format_for(self, name: str, dense: Tensor, tied: bool = False) -> str | None:
        target = self.recipe.choose(name, tuple(dense.shape), tied)
        return None if target in _DENSE else target

    def pack(self, names: list[str], dense: Tensor, format: str) -> Any:
        if self.importance is None:
            columns = guess_importance(dense)
        else:
            columns = next((self.importance[name] for name in names if name in self.importance), None)
        if columns is not None:
            columns = columns.detach().to(dense.device, torch.float32)
        try:
            return packed_like(dense, format, importance=columns, search=self.search)
        except Error as error:
            raise Error(f"{names[0]}: {error}") from None

    def layers(self, users: list[tuple[str, nn.Module]]) -> dict[str, nn.Module]:
        """Of modules that share one weight, whose first name decides its format."""
        names, first = [f"{name}.weight" for name, _ in users], users[0][1]
        dense = first.weight.T if is_conv1d(first) else first.weight
        tied = {nn.Embedding, nn.Linear} <= {type(module) for _, module in users}
        if (format := self.format_for(names[0], dense, tied)) is None:
            return {}
        weight = PackedWeight(self.pack(names, dense, format))
        return {name: replacement(module, weight) for name, module in users}

    def experts(self, name: str, module: nn.Module) -> dict[str, nn.Module]:
        up, down = (
            each.mT if takes_transposed(module) else each for each in (module.gate_up_proj, module.down_proj)
        )
        up_format, down_format = (
            self.format_for(f"{name}.gate_up_proj", up),
            self.format_for(f"{name}.down_proj", down),
        )
        if up_format is None or down_format is None:
            return {}
        order = gate_first(module, up.shape[1])
        bias_up = getattr(module, "gate_up_proj_bias", None)
        packed = QuantExperts(
            self.pack([f"{name}.gate_up_proj"], up[:, order], up_format),
            self.pack([f"{name}.down_proj"], down, down_format),
            None if bias_up is None else bias_up[:, order],
            getattr(module, "down_proj_bias", None),
            **expert_settings(module),
        )
        return {name: packed}


def quantize_model(
    model: Model,
    format: str,
    *,
    rules: Mapping[str, str] | None = None,
    fallback: str = "",
    importance: Mapping[str, Tensor] | None = None,
    search: bool = False,
) -> Model:
    """Packs the linear layers, embeddings and experts in place, choosing formats as `quixi quantize` does.

    rules: patterns of parameter names, such as "*.down_proj.weight", each with a format or "keep".
    importance: K values for each parameter name. None favours the columns that hold outliers; {} does not.
    A model on the meta device gets empty layers.
    """
    if is_replaceable(model):
        raise Error("a lone layer cannot be replaced in place; use QuantLinear.from_linear")
    packer = _Packer(
        _native.Recipe(registry(), format, list((rules or {}).items()), fallback), importance, search
    )
    # These read their children's weights themselves.
    closed = tuple(
        f"{name}." if name else ""
        for name, module in model.named_modules()
        if isinstance(module, nn.TransformerEncoderLayer)
    )
    users: dict[int, list[tuple[str, nn.Module]]] = {}
    packed: dict[str, nn.Module] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if is_replaceable(module) and not name.startswith(closed):
            users.setdefault(id(module.weight), []).append((name, module))
        elif is_stacked_experts(module):
            packed |= packer.experts(name, module)
    for sharing in users.values():
        packed |= packer.layers(sharing)
    for name, module in packed.items():  # Only now, so that a failure leaves the model as it was.
        replace(model, name, module)
    return model


def format_shares(model: nn.Module) -> dict[str, float]:
    """The share of the model's weights that each format holds, largest first. Parameters count as "dense"."""
    counts = Counter({"dense": sum(parameter.numel() for parameter in model.parameters())})
    for module in model.modules():
        if isinstance(module, PackedWeight):
            counts[module.format] += module.shape.numel()
    return {format: count / counts.total() for format, count in counts.most_common() if count}
