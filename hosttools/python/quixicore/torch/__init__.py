"""Packed weights and the library's operations in PyTorch. Importing it lets transformers load them."""

from typing import TYPE_CHECKING

from torch.nn.modules.module import register_module_module_registration_hook

from ._activations import set_activations
from ._dispatch import call
from ._functional import attention, embedding, gelu, glu, layer_norm, rms_norm, softmax
from ._loading import has_transformers, load_model, refuse_without_transformers, take_over_gguf
from ._modules import QuantEmbedding, QuantExperts, QuantLinear
from ._parallel import ColumnParallelLinear, ExpertParallel, RowParallelLinear
from ._peft import refuse_training_packed
from ._products import linear
from ._quantizing import format_shares, quantize_model
from ._training import cross_entropy, dropout

if TYPE_CHECKING or has_transformers():
    from ._transformers import QuixiConfig
else:
    QuixiConfig = refuse_without_transformers

register_module_module_registration_hook(refuse_training_packed)

__all__ = [
    "ColumnParallelLinear",
    "ExpertParallel",
    "QuantEmbedding",
    "QuantExperts",
    "QuantLinear",
    "QuixiConfig",
    "RowParallelLinear",
    "attention",
    "call",
    "cross_entropy",
    "dropout",
    "embedding",
    "format_shares",
    "gelu",
    "glu",
    "layer_norm",
    "linear",
    "load_model",
    "quantize_model",
    "rms_norm",
    "set_activations",
    "softmax",
    "take_over_gguf",
]
