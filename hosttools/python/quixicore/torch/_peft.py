"""PEFT would take a packed layer as one of its `modules_to_save`, and then silently not train it."""

from torch import nn

from .._errors import Error
from ._packed import PackedWeight


def refuse_training_packed(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """A hook for whenever a module takes in another, since PEFT has none of its own."""
    if child is None or type(parent).__name__ != "ModulesToSaveWrapper":
        return
    if any(isinstance(each, PackedWeight) for each in child.modules()):
        raise Error(
            f"modules_to_save names a {type(child).__name__} with packed weights, which cannot be trained; "
            'keep it dense with a rule such as {"lm_head.weight": "keep"}'
        )
