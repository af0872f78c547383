"""Which products of a model round their operands to int8."""

from typing import Any

from torch import nn

from .._errors import Error
from ._packed import PackedWeight


def check_activations(activations: str) -> None:
    if activations not in ("auto", "int8"):
        raise Error(f'activations is {activations!r}, but must be "auto" or "int8"')


def set_activations(model: nn.Module, activations: str) -> None:
    """With "int8", the packed layers of a model use the 8-bit tensor cores whenever they get over 16 tokens.

    A transformers model's output head is left out, since its errors reach the logits directly.
    It is a way of running the model, so state dicts and save_pretrained do not keep it.
    """
    check_activations(activations)
    parts: list[Any] = list(model.modules())
    heads = [part.get_output_embeddings() for part in parts if hasattr(part, "get_output_embeddings")]
    of_heads = {id(each) for head in heads if head is not None for each in head.modules()}
    for part in parts:
        if isinstance(part, PackedWeight) and id(part) not in of_heads:
            part.set_activations(activations)
