"""Kernels for LLM inference on quantized weights, for NumPy, PyTorch and CuPy arrays.

`quixicore.ops` has every registered operation, and `quixicore.torch` has modules for PyTorch.
"""

# First, because it loads a conda environment's own libstdc++, which PyTorch needs there. Ours is older.
import numpy  # noqa: F401

from . import _native
from ._checkpoint import Checkpoint
from ._errors import Error
from ._functions import lm_head_sample, qgemm, quantize
from ._operations import Operation, ops
from ._registry import add_plugins, describe_format, formats
from ._weights import Weights

__version__ = _native.version
release_workspaces = _native.release_workspaces

__all__ = [
    "Checkpoint",
    "Error",
    "Operation",
    "Weights",
    "add_plugins",
    "describe_format",
    "formats",
    "lm_head_sample",
    "ops",
    "qgemm",
    "quantize",
    "release_workspaces",
]
