"""A packed model's tensors in the packed safetensors layout, which docs/checkpoints.md defines."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from ..._cutting import take_rows
from ..._errors import Error
from ..._weights import Weights
from .._experts import FUSED, SeparateExperts, gate_first
from .._modules import QuantExperts
from .._packed import PackedWeight
from .sources import MODEL_NAMES, NAMES_KEY


class _File:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.metadata = {"quixicore.version": "1", NAMES_KEY: MODEL_NAMES}

    def add(self, name: str, weights: Weights, transposed: bool = False) -> None:
        # Copies, on the CPU: the GPU may have no room, and transformers refuses tensors that share memory.
        weights = weights.canonical().map(lambda tensor: tensor.to("cpu", copy=True))
        *experts, rows, cols = weights.shape
        fields = {"format": weights.format, "shape": [*experts, cols, rows] if transposed else weights.shape}
        optional = {
            "transposed": transposed,
            "planes": list(weights.planes),
            "perm": weights.perm is not None,
        }
        self.metadata[f"quixicore.weights.{name}"] = json.dumps(
            fields | {key: each for key, each in optional.items() if each}
        )
        self.tensors |= {name: weights.data} | {
            f"{name}.plane.{key}": each for key, each in weights.planes.items()
        }
        if weights.perm is not None:
            self.tensors[f"{name}.perm"] = weights.perm

    def add_stacked_experts(self, owner: str, module: QuantExperts) -> None:
        up, down = module.gate_up, module.down
        order = gate_first(up.shape[1]).argsort() if up.interleaved else None
        try:
            self.add(
                f"{owner}.{FUSED[0]}",
                up.weights if order is None else take_rows(up.weights, order.tolist()),
                up.transposed,
            )
        except Error:  # Its scales span rows, which therefore cannot alternate again.
            self.add(f"{owner}.{FUSED[0]}.weight", up.weights)
        self.add(f"{owner}.{FUSED[1]}", down.weights, down.transposed)
        if module.bias_up is not None:
            self.tensors[f"{owner}.{FUSED[0]}_bias"] = (
                module.bias_up if order is None else module.bias_up[:, order]
            )
        if module.bias_down is not None:
            self.tensors[f"{owner}.{FUSED[1]}_bias"] = module.bias_down

    def add_separate_experts(self, owner: str, module: SeparateExperts) -> None:
        for index, layers in enumerate(module.experts):
            for part, layer in zip(("gate", "up", "down"), layers, strict=True):
                self.add(f"{owner}.{index}.{part}_proj.weight", layer.weight.weights)
                if layer.bias is not None:
                    self.tensors[f"{owner}.{index}.{part}_proj.bias"] = layer.bias.detach()


def _packed_parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module, nn.Module]]:
    """Each with its name and its parent."""
    for name, child in module._modules.items():
        if isinstance(child, PackedWeight | QuantExperts | SeparateExperts):
            yield prefix + name, child, module
        elif child is not None:
            yield from _packed_parts(child, f"{prefix}{name}.")


@contextmanager
def _taken_out(parts: list[tuple[str, nn.Module, nn.Module]]) -> Iterator[None]:
    """Their own state dicts would put a second copy of every weight on its device."""
    try:
        for name, _, parent in parts:
            parent._modules[name.rpartition(".")[2]] = None
        yield
    finally:
        for name, part, parent in parts:
            parent._modules[name.rpartition(".")[2]] = part


def packed_file(model: nn.Module) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, under the names of the dense model's parameters, and the metadata."""
    file, parts, written = _File(), list(_packed_parts(model)), set()
    with _taken_out(parts):
        file.tensors |= model.state_dict()
    for name, part, _ in parts:
        if isinstance(part, QuantExperts):
            file.add_stacked_experts(name, part)
        elif isinstance(part, SeparateExperts):
            file.add_separate_experts(name, part)
        elif not (part.tied_by_model and part in written):
            written.add(part)
            file.add(name, part.weights, part.transposed)
    return file.tensors, file.metadata
