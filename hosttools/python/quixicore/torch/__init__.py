"""Packed weights and the library's operations in PyTorch."""

from ._custom_op import call
from ._functional import attention, embedding, gelu, glu, layer_norm, linear, rms_norm, softmax
from ._loading import load_model
from ._modules import QuantEmbedding, QuantExperts, QuantLinear
from ._parallel import ColumnParallelLinear, ExpertParallel, RowParallelLinear
from ._quantizing import format_shares, quantize_model
from ._training import cross_entropy, dropout

__all__ = [
    "ColumnParallelLinear",
    "ExpertParallel",
    "QuantEmbedding",
    "QuantExperts",
    "QuantLinear",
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
    "softmax",
]
