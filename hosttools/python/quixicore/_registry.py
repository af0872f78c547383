"""The plugins that this process uses."""

import json
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from . import _native
from ._errors import Error

FORMAT, OPERATION = 2, 3  # qc_subject

_folders: list[str] = []
when_changed: list[Callable[[], None]] = []


@cache
def registry() -> _native.Registry:
    return _native.Registry([os.fsencode(folder) for folder in _folders])


@cache
def description(subject: int, name: str) -> dict[str, Any]:
    described: dict[str, Any] = json.loads(registry().describe(subject, name))
    return described


def add_plugins(folder: str | os.PathLike[str]) -> None:
    """Searches this folder too, before QUIXICORE_PLUGIN_PATH and the package's own plugins."""
    if not Path(folder).is_dir():
        raise Error(f"{folder} is not a folder")
    _folders.insert(0, str(Path(folder).resolve()))
    for forget in (registry.cache_clear, description.cache_clear, *when_changed):
        forget()


def formats() -> list[str]:
    """The names of the weight formats."""
    return list(registry().list(FORMAT))


def describe_format(name: str) -> dict[str, Any]:
    """What `quixi info NAME --json` prints: the block's sizes, its layout, the planes and the kernels."""
    described: dict[str, Any] = json.loads(registry().describe(FORMAT, name))
    return described


def has_kernel(format: str, operation: str, device: str = "") -> bool:
    """On "cpu" or "cuda", or on either."""
    return any(
        kernel["operation"] == operation and device in ("", kernel["device"])
        for kernel in description(FORMAT, format)["kernels"]
    )


@cache
def model_data(name: str) -> Any:
    """One of the files of hosttools/model/data, which the native module holds."""
    return json.loads(_native.model_data(name))


def is_named_as(kind: str, name: str) -> bool:
    return any(_native.matches(pattern, name) for pattern in model_data("tensors")[kind])
