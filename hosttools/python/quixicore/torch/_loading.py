"""Loads a checkpoint into a transformers model, with its weights still packed."""

import os
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .._checkpoint import Checkpoint
from .._cutting import take_rows
from .._errors import Error
from .._weights import Weights
from ._experts import is_stacked_experts, loaded_experts
from ._gguf import ROPE_DIVISORS, GgufModel
from ._packed import PackedWeight, weights_in_state
from ._quantizing import is_conv1d, is_replaceable, replace, replacement

Loaded: TypeAlias = Weights | Tensor
_MIXTRAL_PARTS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
_EXPERTS = re.compile(r"(.*\.experts)\.(.+?)(?:\.weight)?")


def _without_weights(config: Any, model_class: Any, dtype: torch.dtype) -> Any:
    """Parameters go to the meta device, but buffers, such as RoPE's, must be computed."""

    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter | None) -> nn.Parameter | None:
        return (
            None
            if parameter is None or parameter.is_meta
            else nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        )

    hook = nn.modules.module.register_module_parameter_registration_hook(to_meta)
    try:
        return model_class.from_config(config, dtype=dtype)
    finally:
        hook.remove()


def _gguf_tensors(checkpoint: Checkpoint, gguf: GgufModel) -> Iterator[tuple[str, Loaded]]:
    for name in (name for name in checkpoint if name != ROPE_DIVISORS):
        value, order = checkpoint[name], gguf.row_order(name)
        if order is not None:
            value = take_rows(value, order) if isinstance(value, Weights) else value[order]
        yield gguf.name_in_transformers(name), value


def _own_tensors(checkpoint: Checkpoint) -> Iterator[tuple[str, Loaded]]:
    """A packed model's save_pretrained writes its state dict, in which several tensors make one weight."""
    parts: dict[str, list[str]] = {}
    for name in checkpoint:
        owner, _, part = name.rpartition(".")
        if f"{owner}.format" in checkpoint and f"{owner}.data" in checkpoint:
            parts.setdefault(owner, []).append(part)
        else:
            yield name, checkpoint[name]
    for owner, names in parts.items():
        yield owner, weights_in_state({part: checkpoint[f"{owner}.{part}"] for part in names})


def _name_in_mixtral(name: str) -> str:
    """Its files keep the names of earlier releases."""
    name = re.sub(
        r"(\.experts\.\d+\.)(w[123])\.", lambda found: f"{found[1]}{_MIXTRAL_PARTS[found[2]]}.", name
    )
    return name.replace(".block_sparse_moe.", ".mlp.")


class _Loader:
    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model, device
        self.parameters = dict(model.named_parameters(remove_duplicate=False))
        self.buffers = {name for name in model.state_dict() if name not in self.parameters}
        self.loaded: dict[
            int, PackedWeight | nn.Parameter
        ] = {}  # by the meta parameter, which tied names share
        self.experts: dict[str, dict[str, Loaded]] = {
            name: {} for name, module in model.named_modules() if is_stacked_experts(module)
        }

    def add(self, name: str, value: Loaded) -> None:
        value = (
            value.map(lambda tensor: tensor.to(self.device))
            if isinstance(value, Weights)
            else value.to(self.device)
        )
        for full in (name, f"{self.model.base_model_prefix}.{name}"):
            if (expert := _EXPERTS.fullmatch(full)) and expert[1] in self.experts:
                self.experts[expert[1]][expert[2]] = value
                return
            if full in self.parameters:
                self._add_parameter(full, value)
                return
            if full in self.buffers and not isinstance(value, Weights):
                self.model.get_buffer(full).copy_(value)
                return
        if isinstance(value, Weights):  # Dense extras, such as the scales of activations, are usual.
            raise Error(f"{type(self.model).__name__} has no place for {name}")

    def _add_parameter(self, name: str, value: Loaded) -> None:
        meta, module = self.parameters[name], self.model.get_submodule(name.rpartition(".")[0])
        shape = meta.shape[::-1] if isinstance(value, Weights) and is_conv1d(module) else meta.shape
        if tuple(value.shape) != tuple(shape) and (1, *value.shape) != tuple(shape):
            raise Error(f"{name} is {list(value.shape)}, but the model wants {list(shape)}")
        if id(meta) in self.loaded:  # The file has both of a tied pair, which may be in different formats.
            meta = self.parameters[name] = nn.Parameter(torch.empty_like(meta))
        if isinstance(value, Weights):
            self.loaded[id(meta)] = PackedWeight(value)
        else:
            self.loaded[id(meta)] = nn.Parameter(value.to(meta.dtype).reshape(shape), meta.requires_grad)

    def finish(self) -> None:
        for name, parts in self.experts.items():
            replace(self.model, name, loaded_experts(name, self.model.get_submodule(name), parts))
        replacements = []
        for name, meta in self.parameters.items():
            owner, _, attribute = name.rpartition(".")
            if owner in self.experts:
                continue
            if id(meta) not in self.loaded:
                raise Error(f"the checkpoint has no {name}")
            module, value = self.model.get_submodule(owner), self.loaded[id(meta)]
            if not isinstance(value, PackedWeight):
                setattr(module, attribute, value)
            elif is_replaceable(module):
                replacements.append((owner, module, value))
            else:  # A module with arithmetic of its own needs dense weights.
                setattr(module, attribute, nn.Parameter(value.dequantize(meta.dtype)))
        for owner, module, weight in replacements:
            replace(self.model, owner, replacement(module, weight))


def load_model(
    path: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
    config: Any = None,
    model_class: Any = None,
) -> Any:
    """A transformers model, ready for inference, from anything that `Checkpoint` opens.

    dtype: of the activations and dense tensors; by default f32 on the CPU and bf16 on a GPU.
    config: replaces the one in or beside the checkpoint.
    model_class: an auto class; by default AutoModelForCausalLM.
    """
    transformers = import_module("transformers")
    checkpoint, device = Checkpoint(path, "torch"), torch.device(device)
    gguf = GgufModel(checkpoint) if "general.architecture" in checkpoint.metadata else None
    if config is None:
        settings = gguf.config() if gguf is not None else checkpoint.config
        if settings is None or "model_type" not in settings:
            raise Error(f"{path} has no config.json with a model_type beside it; pass config")
        config = transformers.AutoConfig.for_model(**settings)
    dtype = dtype or (torch.float32 if device.type == "cpu" else torch.bfloat16)
    model = _without_weights(config, model_class or transformers.AutoModelForCausalLM, dtype)
    loader = _Loader(model, device)
    for name, value in _own_tensors(checkpoint) if gguf is None else _gguf_tensors(checkpoint, gguf):
        loader.add(_name_in_mixtral(name) if config.model_type == "mixtral" else name, value)
    loader.finish()
    if gguf is not None and ROPE_DIVISORS in checkpoint:
        model.model.rotary_emb.inv_freq /= checkpoint[ROPE_DIVISORS]
    if (Path(path) / "generation_config.json").is_file():
        model.generation_config = transformers.GenerationConfig.from_pretrained(path)
    return model.to(device).eval()
