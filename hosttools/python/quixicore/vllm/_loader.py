"""One load: the model's own code places every tensor, and then each layer reads and prepares its rows."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from .. import __version__
from .._errors import Error
from ..torch._dispatch import flatten
from ..torch._packed import PackedWeight
from ..torch._quantizing import report_dense_share
from . import METHOD
from ._experts import STACKS, QuixiExpertsMethod, install_experts
from ._linear import Matrices, QuixiLinearMethod, install_matrices
from ._row_map import RowMap
from ._stand_ins import StandIns
from ._tensors import find_files, open_checkpoint, tensors_of


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{name}: {error}") from None


def _layers_by_weight(model: nn.Module) -> list[dict[str, nn.Module]]:
    """Ours, and any that is tied to one of ours."""
    groups: dict[int, dict[str, nn.Module]] = defaultdict(dict)
    for name, layer in model.named_modules():
        if isinstance(layer, LinearBase | VocabParallelEmbedding) and (
            isinstance(layer.quant_method, QuixiLinearMethod) or layer.weight.is_meta
        ):
            groups[id(layer.weight)][name] = layer
    return list(groups.values())


def _complete(rows: RowMap | None) -> Any:
    if rows is not None and not rows.is_complete():
        raise Error("the checkpoint lacks some or all of its weights, or they are NaN")
    return rows


def _fingerprint(model: nn.Module) -> str:
    """Of all that a compiled graph holds as constants."""
    facts = [
        (name, flatten(part)[1:] if isinstance(part, PackedWeight) else (part.margins, part.order is None))
        for name, part in model.named_modules()
        if isinstance(part, PackedWeight | Matrices)
    ]
    return hashlib.sha256(repr((__version__, facts)).encode()).hexdigest()


@torch.no_grad()
def load_weights(model: nn.Module, model_config: Any, config: Any) -> set[str] | None:
    """Gives the names of the parameters that the model says it loaded."""
    name = model_config.model_weights or model_config.model
    checkpoint = open_checkpoint(find_files(name, model_config.revision, config.load_config.download_dir))
    stand_ins, groups = StandIns(model_config.dtype), _layers_by_weight(model)
    for parameter in model.parameters():
        if parameter.is_meta:
            stand_ins.follow(
                parameter, torch.device(config.load_config.device or config.device_config.device)
            )
    # vLLM does not check that a quantized layer's bias was loaded.
    layers = {name: layer for group in groups for name, layer in group.items()}
    biases = {name: layer.bias for name, layer in layers.items() if getattr(layer, "bias", None) is not None}
    for bias in biases.values():
        bias.fill_(torch.nan)

    with stand_ins:
        loaded: set[str] | None = model.load_weights(tensors_of(checkpoint, model_config, stand_ins.value_of))

    for group in groups:
        name, first = next(iter(group.items()))
        with _blaming(name):
            install_matrices(list(group.values()), _complete(stand_ins.take(first.weight)))
    for name, layer in list(model.named_modules()):
        if isinstance(layer, RoutedExperts) and isinstance(layer.quant_method, QuixiExpertsMethod):
            with _blaming(name):
                install_experts(layer, *(_complete(stand_ins.take(getattr(layer, each))) for each in STACKS))
    if lacking := [name for name, bias in biases.items() if bias.isnan().any()]:
        raise Error(f"{lacking[0]}: the checkpoint lacks some or all of its bias")
    if empty := [name for name, parameter in model.named_parameters() if parameter.is_meta]:
        raise Error(f"{empty[0]} shares a packed layer's weights, which only layers and tables can")
    report_dense_share(model)
    # vLLM finds a compiled graph by the model's path, though its files may since have been packed anew.
    config.additional_config[f"{METHOD} {model_config.model}"] = _fingerprint(model)
    return loaded
