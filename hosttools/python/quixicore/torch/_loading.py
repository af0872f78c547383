"""The entry points that need transformers or diffusers, which the rest of the package does without."""

import os
from functools import cache
from importlib import metadata
from typing import Any

import torch

from .._errors import Error

_LEAST_TRANSFORMERS = (5, 17)


@cache
def has_transformers() -> bool:
    try:
        return tuple(map(int, metadata.version("transformers").split(".")[:2])) >= _LEAST_TRANSFORMERS
    except metadata.PackageNotFoundError:
        return False


def refuse_without_transformers(*_arguments: Any, **_named: Any) -> None:
    if not has_transformers():
        raise Error("this needs transformers {}.{} or later".format(*_LEAST_TRANSFORMERS))


def device_of_option(name: str) -> torch.device:
    """Of `quixi`'s --device, which may be empty."""
    device = torch.device(name.lower() or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise Error(f"cannot use --device {name}: PyTorch finds {torch.cuda.device_count()} GPUs")
    return device


def load_model(
    path: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
    config: Any = None,
    model_class: Any = None,
    **options: Any,
) -> Any:
    """A transformers model, ready for inference, from anything that `Checkpoint` opens or from a Hub name.

    dtype: of the activations and dense tensors; by default f32 on the CPU and bf16 on a GPU.
    config: replaces the one in or beside the checkpoint.
    model_class: an auto class or a model's own; by default AutoModelForCausalLM.
    options: `from_pretrained`'s, such as device_map, revision, gguf_file or a quantization_config.
    """
    refuse_without_transformers()
    from ._transformers import Request, open_model

    return open_model(path, Request(torch.device(device)), dtype, config, model_class, options)


def take_over_gguf(model: Any) -> Any:
    """Makes the GGUF layers of a diffusers model or pipeline decode with our kernels, and returns it."""
    from ._diffusers import take_over

    take_over(model)
    return model
