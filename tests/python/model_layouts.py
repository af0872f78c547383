"""Prints hosttools/model/data/layouts.jsonc: where transformers' classes differ from what names suggest."""

import json
import re
import warnings
from collections import defaultdict

import every_model
import tiny_models
import torch
import transformers
from quixicore._registry import is_named_as
from quixicore.torch._slots import find_slots
from quixicore.torch._transformers.routes import Routes
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto import modeling_auto

HEADER = """\
// Written by `scripts/every-model --layouts` from transformers {}. For each model type, the tensors of its
// files that are not what tensors.jsonc takes them for.
//   transposed  matrices whose shape ends in [K, N]
//   kept        those that are no layer's matrix
//   stacks      experts"""
CLASSES = [
    *tiny_models.KINDS.values(),
    (modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, transformers.AutoModelForImageTextToText),
    (modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES, transformers.AutoModelForSpeechSeq2Seq),
    (modeling_auto.MODEL_MAPPING_NAMES, transformers.AutoModel),
]


def pattern_of(name, model):
    """It must hold with and without the base model's prefix, and for any layer."""
    name = name.removeprefix(f"{model.base_model_prefix}.")
    return "*" + re.sub(r"^.*\.\d+\.", ".", name) if re.search(r"\.\d+\.", name) else "*" + name


def is_transposed(route, slot, shape):
    """A conversion on the way may turn it too."""
    if not route.part:
        return slot.transposed
    return shape[-1] != slot.shape[-1] if shape[-1] != shape[-2] else slot.transposed


def differences(model):
    """For each kind, the tensors that are of it, and those that must not be taken for it."""
    slots, routes = find_slots(model), Routes(model, get_model_conversion_mapping(model))
    state = model.state_dict()
    listed, others = defaultdict(set), defaultdict(set)
    for name, tensor in (state | revert_weight_conversion(model, state)).items():
        if tensor.dim() not in (2, 3) or not tensor.is_floating_point():
            continue
        route = routes.of(name, tensor.shape)
        slot = slots.get(route.target)
        by_name = is_named_as("layers" if tensor.dim() == 2 else "stacks", name) and not is_named_as(
            "kept", name
        )
        transposed = slot is not None and is_transposed(route, slot, tensor.shape)
        (listed if transposed else others)["transposed"].add(name)
        if slot is None and by_name and route.target in state:
            listed["kept"].add(name)
        elif slot is not None:
            others["kept"].add(name)
            if tensor.dim() == 3 and not is_named_as("stacks", name):
                listed["stacks"].add(name)
    return listed, others


def layout_of(models):
    found = [(model, *differences(model)) for model in models]
    layout = defaultdict(set)
    for model, listed, _ in found:
        for kind, names in listed.items():
            for name in names:
                pattern = pattern_of(name, model)
                # Where the short pattern would catch another tensor, only the numbers become wildcards.
                if any(other.endswith(pattern[1:]) for _, _, others in found for other in others[kind]):
                    pattern = "*" + re.sub(
                        r"\.\d+\.", ".*.", name.removeprefix(f"{model.base_model_prefix}.")
                    )
                layout[kind].add(pattern)
    return {kind: sorted(patterns) for kind, patterns in sorted(layout.items())}


def skeletons(model_type):
    for names, model_class in CLASSES:
        if model_type in names:
            try:
                yield tiny_models.skeleton(model_type, model_class)
            except Exception:  # It needs a package or a config that is not here.
                continue


def main():
    every_model.quietly()
    warnings.simplefilter("ignore")
    lines = []
    for model_type in sorted({name for names, _ in CLASSES for name in names}):
        with torch.no_grad():
            layout = layout_of(list(skeletons(model_type)))
        if layout:
            lines.append(
                f"  {json.dumps(tiny_models.PARTS.get(model_type, model_type))}: {json.dumps(layout)}"
            )
    print(HEADER.format(transformers.__version__), "{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    main()
