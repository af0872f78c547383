"""A checkpoint's tensors, described but not yet read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._checkpoint import Checkpoint
from ..._weights import Weights

# In a file's metadata: its tensors have the names and shapes of the parameters, and need no conversion.
NAMES_KEY, MODEL_NAMES = "tensor_names", "model"


@dataclass(frozen=True)
class Source:
    shape: tuple[int, ...]  # of the dense tensor
    read: Callable[[], Weights | Tensor]
    format: str = ""
    transposed: bool = False  # It is packed, and the shape ends in [K, N].
    from_state_dict: bool = False  # It is packed as its module had it, whatever `transposed` says.
    origin: str = ""  # Its name in the file.
    columns: Tensor | None = None  # The model's column for each of the file's, if they differ.

    def dense(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Packed weights are decoded to that dtype."""
        value = self.read()
        if not isinstance(value, Weights):
            return value
        decoded = value.dequantize().to(dtype)
        return decoded.mT if self.transposed else decoded

    def __getitem__(self, everything: Any) -> Tensor:
        """transformers reads a state dict's values this way, as it does a file's slices."""
        return self.dense()


@dataclass
class Sources:
    tensors: dict[str, Source] = field(default_factory=dict)
    has_model_names: bool = False


def sources_of(checkpoint: Checkpoint) -> Sources:
    tensors = {
        name: Source(
            tuple(shape),
            partial(checkpoint.__getitem__, name),
            format,
            transposed and bool(format),
            origin == "state dict",
            name,
        )
        for name, shape, origin, format, transposed in checkpoint._entries
    }
    return Sources(tensors, checkpoint.metadata.get(NAMES_KEY) == MODEL_NAMES)
