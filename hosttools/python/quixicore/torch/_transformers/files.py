"""Finds a model's files, here or on the Hub."""

import json
import os
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from ..._errors import Error

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_SETTINGS = ("generation_config.json", "quantize_config.json", "quant_config.json", "hf_quant_config.json")


def _gguf_parts(name: str) -> list[str]:
    stem, _, count = name.removesuffix(".gguf").rpartition("-of-")
    if not (count.isdigit() and stem[-5:].isdigit()):
        return [name]
    return [f"{stem[:-5]}{number:05}-of-{count}.gguf" for number in range(1, int(count) + 1)]


def _fetched(name: str, file: str, hub: dict[str, Any]) -> Path | None:
    try:
        found = cached_file(name, file, _raise_exceptions_for_missing_entries=False, **hub)
    except (OSError, ValueError) as error:
        raise Error(f"{name} is no file or folder here, and the Hub does not give it: {error}") from None
    return None if found is None else Path(found)


def _from_hub(name: str, gguf_file: str | None, weights: str, hub: dict[str, Any]) -> Path | None:
    """Files are fetched by name, so only those that are needed travel."""
    if gguf_file is not None:
        if None in (parts := [_fetched(name, part, hub) for part in _gguf_parts(gguf_file)]):
            raise Error(f"{name} has no {gguf_file}")
        return parts[0]
    if (config := _fetched(name, "config.json", hub)) is None:
        raise Error(f"{name} has no config.json; for a GGUF model, pass gguf_file")
    for file in _SETTINGS:
        _fetched(name, file, hub)
    named = json.loads(config.read_bytes()).get("transformers_weights")
    found = _fetched(name, named or weights, hub) or _fetched(name, f"{weights}.index.json", hub)
    if found is not None and found.suffix == ".json":
        for shard in set(json.loads(found.read_bytes())["weight_map"].values()):
            _fetched(name, shard, hub)
    return found


def find_checkpoint(
    path: str | os.PathLike[str], gguf_file: str | None, variant: str | None, hub: dict[str, Any]
) -> Path | None:
    """What `Checkpoint` is to open. None for PyTorch's own files, which transformers reads."""
    weights = f"model.{variant}.safetensors" if variant else "model.safetensors"
    if not os.path.lexists(path) and isinstance(path, str) and not path.endswith((".gguf", ".safetensors")):
        return _from_hub(path, gguf_file, weights, hub)
    local = Path(path, hub.get("subfolder") or "", gguf_file or "")
    if not local.is_dir():
        return local
    if variant:
        return local / (weights if (local / weights).exists() else f"{weights}.index.json")
    endings = {file.suffix for file in local.iterdir()}
    return None if ".bin" in endings and not endings & {".safetensors", ".gguf"} else local
