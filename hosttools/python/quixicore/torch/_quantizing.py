"""Packs the weights of a model that is in memory."""

import logging
from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import partial
from typing import TypeVar

from torch import Tensor, nn

from .._errors import Error
from ._activations import check_activations, set_activations
from ._calibration.samples import Calibration, make_samples, usual_tokens
from ._calibration.stages import stages
from ._calibration.statistics import Inputs
from ._experts import FUSED, Stack, gate_first
from ._loading import has_transformers
from ._packed import PackedWeight
from ._packer import KEEP, Importance, Packer, is_format, rounded
from ._replacing import replace_layers
from ._slots import Slot, find_slots, layer_kind

Model = TypeVar("Model", bound=nn.Module)
_USUAL_DENSE_SHARE = 0.05


def _matrix(slot: Slot, dense: Tensor, expert: int) -> Tensor:
    matrix = dense[expert] if dense.dim() == 3 else dense
    return matrix[gate_first(len(matrix))] if slot.interleaved else matrix


def _with_inputs(
    model: nn.Module, packer: Packer, slots: Mapping[str, Slot]
) -> Generator[tuple[Slot, Inputs | None], None, None]:
    """Each matrix once, with its inputs if the packer calibrates and the model multiplies by it."""
    waiting = dict.fromkeys(slot.sharers[0] for slot in slots.values())
    wanted = [slot for slot in waiting if packer.calibrates and is_format(packer.target(slot.sharers))]
    if wanted:
        if any(slot.value().is_meta for slot in wanted):
            raise Error("a model on the meta device cannot be calibrated")
        samples = make_samples(model, packer.calibration, usual_tokens(wanted))
        for stage in stages(model, wanted, samples):
            for slot, inputs in stage.items():
                del waiting[slot]
                yield slot, inputs
    yield from waiting.items()


def pack_in_place(model: nn.Module, packer: Packer) -> None:
    slots = find_slots(model)
    packed: dict[str, Stack] = {}
    roundings: list[tuple[Tensor, str]] = []
    with closing(_with_inputs(model, packer, slots)) as each_with_inputs:
        for slot, inputs in each_with_inputs:
            dense = slot.value()
            result = packer.pack(slot.sharers, partial(_matrix, slot, dense), inputs)
            is_offloaded = getattr(slot.module, slot.attribute).is_meta
            if not isinstance(result, str):
                weight = PackedWeight(
                    result.map(Tensor.cpu) if is_offloaded and not dense.is_meta else result, slot.dtype
                )
                packed |= {each.name: weight for each in slot.sharers}
            elif result != KEEP:
                if is_offloaded and not dense.is_meta:
                    raise Error(f"{slot.name} is offloaded, so it cannot be rounded to {result} in place")
                rounded(slot.name, dense, result)
                roundings.append((dense, result))
    for slot in slots.values():
        if slot.kind == "fused experts" and not all(f"{slot.owner}.{name}" in packed for name in FUSED):
            packed.pop(slot.name, None)
    # Only now, so that a failure leaves the model as it was.
    replace_layers(model, slots, packed)
    for dense, target in roundings:
        dense.copy_(rounded("", dense, target))


def quantize_model(
    model: Model,
    format: str,
    *,
    rules: Mapping[str, str] | None = None,
    fallback: str = "",
    importance: Importance = None,
    search: bool = False,
    calibrate: Calibration = False,
    activations: str = "auto",
) -> Model:
    """Packs the linear layers, embeddings and experts in place, choosing formats as `quixi quantize` does.

    rules: patterns of parameter names, such as "*.down_proj.weight", each with a format or "keep".
    importance: K values for each parameter name, or a file of them. None favours the columns with outliers;
        {} does not.
    calibrate: rounds by what the layers see on a text file, on tokens [sequences, length], on a dict of the
        model's arguments, or if True on text that the model samples.
    activations: "int8" reads prompts faster; see `set_activations`.
    A model on the meta device gets empty layers.
    """
    if layer_kind(model) is not None:
        raise Error("a lone layer cannot be replaced in place; use QuantLinear.from_linear")
    check_activations(activations)
    packer = Packer(format, rules or {}, fallback, importance, search, calibrate)
    packer.check(model, find_slots(model))
    pack_in_place(model, packer)
    if has_transformers():
        from ._transformers import QuixiConfig, adopt

        adopt(model, QuixiConfig(format, rules=rules, fallback=fallback, search=search))
    set_activations(model, activations)
    report_dense_share(model)
    return model


def format_shares(model: nn.Module) -> dict[str, float]:
    """The share of the model's weights that each format holds, largest first. Parameters count as "dense"."""
    counts = Counter({"dense": sum(parameter.numel() for parameter in model.parameters())})
    for module in model.modules():
        if isinstance(module, PackedWeight):
            counts[module.format] += module.shape.numel()
    return {format: count / counts.total() for format, count in counts.most_common() if count}


def report_dense_share(model: nn.Module) -> None:
    share = format_shares(model).get("dense", 0.0)
    largest = max(model.named_parameters(), key=lambda pair: pair[1].numel(), default=("nothing", None))[0]
    logging.getLogger("quixicore").log(
        logging.WARNING if share > _USUAL_DENSE_SHARE else logging.INFO,
        "%.1f%% of the weights of %s stayed dense; the largest is %s",
        100 * share,
        type(model).__name__,
        largest,
    )
