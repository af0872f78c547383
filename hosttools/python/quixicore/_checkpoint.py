"""A model's tensors, read one at a time."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy

from . import _native
from ._frameworks import Array, copy_beside, named_framework
from ._registry import registry
from ._weights import Weights


class Checkpoint(Mapping[str, Weights | Array]):
    """Maps each name to a new array, or to canonical `Weights`. It opens what `quixi inspect` does, and
    imports GPTQ, AWQ and the other schemes without loss.

    framework: "numpy", which widens bf16 to f32; "torch"; or "cupy", whose arrays are on the current GPU.
    """

    def __init__(self, path: str | os.PathLike[str], framework: str = "numpy") -> None:
        self._open([path], framework)

    @classmethod
    def _of_shards(cls, paths: Sequence[str], framework: str) -> "Checkpoint":
        checkpoint = cls.__new__(cls)
        checkpoint._open(paths, framework)
        return checkpoint

    def _open(self, paths: Sequence[str | os.PathLike[str]], framework: str) -> None:
        self._framework = named_framework(framework)
        self._paths = [os.fsencode(path) for path in paths]
        self._open_files()

    def _open_files(self) -> None:
        self._registry = registry()
        self._model = _native.Model(self._registry, self._paths)
        entries = self._model.entries()
        self._places = {entry[0]: index for index, entry in enumerate(entries)}
        self._entries = entries

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return self._model.metadata()

    @cached_property
    def config(self) -> dict[str, Any] | None:
        """Hugging Face's config.json, without its quantization settings."""
        config: dict[str, Any] | None = json.loads(self._model.config)
        return config

    @cached_property
    def generation_config(self) -> dict[str, Any] | None:
        """Hugging Face's generation_config.json, or a GGUF model's special tokens in that form."""
        config: dict[str, Any] | None = json.loads(self._model.generation_config)
        return config

    def shape_of(self, name: str) -> tuple[int, ...]:
        """The shape of the dense tensor that it is or stands for, without reading it."""
        return tuple(self._entries[self._places[name]][1])

    def is_transposed(self, name: str) -> bool:
        """Whether the model's own tensor ends in [K, N], as GPT-2's do. `Weights` always end in [N, K]."""
        return self._entries[self._places[name]][4]

    def __getitem__(self, name: str) -> Weights | Array:
        if self._registry is not registry() and self._entries[self._places[name]][3]:
            self._open_files()  # add_plugins may have brought the format since.
        index = self._places[name]
        _, shape, _, format, transposed = self._entries[index]
        raw_data, raw_planes, columns = self._model.read(registry(), index)
        data = self._framework.from_bytes(*raw_data)
        if not format:
            return data
        planes = {plane: self._framework.from_bytes(*raw) for plane, raw in raw_planes.items()}
        perm = copy_beside(data, numpy.array(columns, numpy.int32)) if columns else None
        return Weights(
            format, [*shape[:-2], shape[-1], shape[-2]] if transposed else shape, data, planes, perm
        )

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
