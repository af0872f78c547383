"""load_model: gives from_pretrained the files that it cannot open itself, and accounts for every tensor."""

import copy
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from ..._checkpoint import Checkpoint
from ..._errors import Error
from .config import PackedModelConfig, QuixiConfig
from .files import HUB_OPTIONS, find_checkpoint
from .gguf import GgufModel
from .quantizer import Request, request, set_guard
from .sources import sources_of


def _read_config(
    settings: dict[str, Any], origin: str, options: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """The config and its generation settings, as transformers reads them, and the options left."""
    with tempfile.TemporaryDirectory() as folder:
        if "auto_map" in settings:  # Its code lies in the model's own folder or repository.
            local = origin if Path(origin).is_dir() or not Path(origin).exists() else Path(origin).parent
            for file in Path(local).glob("*.py"):
                Path(folder, file.name).write_bytes(file.read_bytes())
            if not Path(origin).exists():
                settings["auto_map"] = {
                    key: f"{origin}--{name}" if isinstance(name, str) and "--" not in name else name
                    for key, name in settings["auto_map"].items()
                }
        Path(folder, "config.json").write_text(json.dumps(settings))
        config, rest = transformers.AutoConfig.from_pretrained(folder, return_unused_kwargs=True, **options)
        generation = transformers.GenerationConfig.from_pretrained(
            folder, "config.json", _from_model_config=True
        )
    rest.pop("name_or_path", None)
    config.name_or_path = origin
    return config, generation, rest


def skeleton_of(config: Any, model_class: Any, trust_remote_code: bool | None) -> Any:
    """An auto class may choose a text model, and with it a part of the config."""
    config = copy.deepcopy(config)
    set_guard(config, present=False)
    for part in (config, config.get_text_config(decoder=True)):
        vars(part).pop("quantization_config", None)
    with torch.device("meta"):
        if issubclass(model_class, transformers.PreTrainedModel):
            return model_class(config)
        return model_class.from_config(config, trust_remote_code=trust_remote_code)


def _require_all_used(
    model: Any, given: Request, report: dict[str, Any], is_gguf: bool, chose_class: bool
) -> None:
    # llama.cpp takes a bias that is absent as zeros, and transformers starts one so.
    if missing := sorted(name for name in report["missing_keys"] if not (is_gguf and name.endswith(".bias"))):
        raise Error(f"the checkpoint has no {missing[0]}")
    assert given.loader is not None
    keys = {given.loader.routes.of(key).target: key for key in given.sources.tensors}
    parts = {name for name, _ in model.named_children()} | {model.base_model_prefix}
    for name in sorted(report["unexpected_keys"]):
        # Asking for another class is asking to leave out the checkpoint's head.
        if not chose_class or name.partition(".")[0] in parts:
            raise Error(f"{type(model).__name__} has no place for the checkpoint's {keys.get(name, name)}")


def _default_dtype(device: torch.device, device_map: Any) -> torch.dtype:
    places = (
        device_map.values()
        if isinstance(device_map, dict)
        else [device if device_map is None else device_map]
    )
    on_gpu = torch.cuda.is_available() and any(str(place) not in ("cpu", "disk") for place in places)
    return torch.bfloat16 if on_gpu else torch.float32


def open_model(
    path: str | os.PathLike[str],
    given: Request,
    dtype: Any,
    config: Any,
    model_class: Any,
    options: dict[str, Any],
) -> Any:
    """`given` names the device, and then tells where each tensor went."""
    device = given.device
    hub = {name: options.pop(name) for name in HUB_OPTIONS if name in options}
    found = find_checkpoint(path, options.pop("gguf_file", None), options.pop("variant", None), hub)
    wants_report, trust = options.pop("output_loading_info", False), options.get("trust_remote_code")
    quantization = options.pop("quantization_config", None) or PackedModelConfig()
    if not isinstance(quantization, QuixiConfig):
        raise Error(f"load_model takes a QuixiConfig, not a {type(quantization).__name__}")
    device_map, chose_class = options.get("device_map"), model_class is not None
    dtype = dtype or options.pop("torch_dtype", None) or _default_dtype(device, device_map)
    model_class = model_class or transformers.AutoModelForCausalLM
    gguf = None
    if found is None:
        name, options = path, options | hub | ({} if config is None else {"config": config})
    else:
        checkpoint = Checkpoint(found, "torch")
        gguf = GgufModel(checkpoint) if "general.architecture" in checkpoint.metadata else None
        generation = None
        if config is None:
            settings = gguf.config() if gguf is not None else checkpoint.config
            if settings is None or "model_type" not in settings:
                raise Error(f"{path} has no config.json with a model_type beside it; pass config")
            config, generation, options = _read_config(settings, os.fspath(path), options)
        if checkpoint.generation_config is not None:
            generation = transformers.GenerationConfig.from_dict(checkpoint.generation_config)
        skeleton = skeleton_of(config, model_class, trust)
        shapes = {name: each.shape for name, each in skeleton.named_parameters(remove_duplicate=False)}
        given.sources = sources_of(checkpoint) if gguf is None else gguf.sources(shapes)
        if dtype == "auto":
            dtype = config.dtype or _default_dtype(device, device_map)
        name, model_class = None, type(skeleton)
        options = (
            {"generation_config": generation}
            | options
            | {"config": skeleton.config, "state_dict": given.sources.tensors}
        )
    token = request.set(given)
    try:
        model, report = model_class.from_pretrained(
            name, dtype=dtype, quantization_config=quantization, output_loading_info=True, **options
        )
    finally:
        request.reset(token)
    _require_all_used(model, given, report, gguf is not None, chose_class)
    model.name_or_path = model.config.name_or_path = os.fspath(path)
    if device_map is None:
        model.to(device)
    return (model, report) if wants_report else model
