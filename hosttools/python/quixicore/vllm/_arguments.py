"""The engine's settings. Whatever can be refused is refused here, before any worker starts."""

import hashlib
import json
import math
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from vllm import ModelRegistry, envs
from vllm.utils.torch_utils import is_quantized_kv_cache

from .. import __version__
from .._checkpoint import Checkpoint
from .._errors import Error
from ..torch._text import open_tokenizer
from . import METHOD
from ._tensors import find_files, gguf_model, open_checkpoint

# A folder of its own, since beside a config transformers may swap in that model type's usual tokenizer.
_TOKENIZER = "tokenizer"
_CACHE_SCALES = (".k_scale", ".v_scale", ".kv_scale")
_BIASES = {
    "attention_bias": re.compile(r"blk\.\d+\.attn_(q|k|v|output)\.bias"),
    "mlp_bias": re.compile(r"blk\.\d+\.ffn_(gate|up|down)\.bias"),
}


def _add_vllm_rope_names(settings: dict[str, Any]) -> None:
    """vLLM passes over transformers' `attention_factor`, and has no default for gpt-oss's betas."""
    rope = settings.get("rope_parameters", {})
    rope = rope.get("full_attention", rope)
    if rope.get("rope_type") == "longrope":
        rope |= dict.fromkeys(("short_mscale", "long_mscale"), rope["attention_factor"])
    if rope.get("rope_type") == "yarn":
        rope |= {"beta_fast": 32, "beta_slow": 1}
        excess = rope["attention_factor"] / (1 + 0.1 * math.log(max(rope["factor"], 1)))
        if not math.isclose(excess, 1, rel_tol=1e-6):
            if settings["model_type"] == "gpt_oss":
                raise Error("vLLM's gpt-oss cannot apply rope.scaling.attn_factor")
            rope["attn_factor"] = excess


def _settings(checkpoint: Checkpoint, path: Path) -> dict[str, Any]:
    gguf = gguf_model(checkpoint)
    settings = checkpoint.config if gguf is None else gguf.config()
    if settings is None or "model_type" not in settings:
        raise Error(f"{path} has no config.json with a model_type, in it or beside it")
    if gguf is not None:
        # llama.cpp applies any bias that a file has, but Llama makes them only when told to.
        settings |= {name: True for name, pattern in _BIASES.items() if any(map(pattern.match, checkpoint))}
        settings["dtype"] = "bfloat16"
        _add_vllm_rope_names(settings)
    if not settings.get("architectures"):
        name = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(settings["model_type"])
        if name not in ModelRegistry.get_supported_archs():
            raise Error(f"{path} is a {settings['model_type']}, for which vLLM has no causal model")
        settings["architectures"] = [name]
    return settings


def _write_folder(checkpoint: Checkpoint, path: Path, with_tokenizer: bool) -> Path:
    """In vLLM's cache, under a name that changes with the file, since vLLM's own caches go by that name."""
    files = {
        "config.json": _settings(checkpoint, path),
        "generation_config.json": checkpoint.generation_config,
    }
    key = repr((__version__, path, path.stat().st_mtime_ns, files, with_tokenizer))
    folder = Path(envs.VLLM_CACHE_ROOT, METHOD, hashlib.sha256(key.encode()).hexdigest()[:16])
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (whole := Path(scratch, folder.name)).mkdir()
        if with_tokenizer:
            open_tokenizer(os.fspath(path)).save_pretrained(whole / _TOKENIZER)
        for name, settings in files.items():
            if settings is not None:
                (whole / name).write_text(json.dumps(settings))
        try:
            whole.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process was quicker.
                raise
    return folder


def describe_lone_file(arguments: Any) -> None:
    """vLLM wants a folder with a config and a tokenizer, so a GGUF or safetensors file gets one."""
    name = os.fspath(arguments.model)
    if not (Path(name).is_file() or name.endswith(".gguf")):
        return
    path = find_files(name, arguments.revision, arguments.download_dir)
    with_tokenizer = arguments.tokenizer is None and not arguments.skip_tokenizer_init
    folder = _write_folder(open_checkpoint(path), path, with_tokenizer)
    arguments.model = os.fspath(folder)
    if with_tokenizer:
        arguments.tokenizer = os.fspath(folder / _TOKENIZER)
    arguments.model_weights = os.fspath(path)
    arguments.served_model_name = arguments.served_model_name or name


def _unsupported_setting(config: Any) -> str | None:
    offload = config.offload_config
    given = {
        f"--load-format {config.load_config.load_format}": config.load_config.load_format
        not in ("auto", METHOD),
        "--cpu-offload-gb": offload.uva.cpu_offload_gb > 0,
        "--offload-group-size": offload.prefetch.offload_group_size > 0,
        "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
    }
    return next((name for name, is_given in given.items() if is_given), None)


def choose_loader(config: Any) -> None:
    if setting := _unsupported_setting(config):
        raise Error(f"--quantization {METHOD} does not support {setting}")
    model = config.model_config
    name = model.model_weights or model.model
    checkpoint = open_checkpoint(find_files(name, model.revision, config.load_config.download_dir))
    if not any(format for _, _, _, format, _ in checkpoint._entries):
        raise Error(f"{name} has no quantized weights; pack it with `quixi quantize`")
    scale = next((tensor for tensor in checkpoint if tensor.endswith(_CACHE_SCALES)), None)
    if scale and is_quantized_kv_cache(config.cache_config.cache_dtype):
        raise Error(
            f"--quantization {METHOD} does not apply the cache's scales, such as {scale}; "
            "pass --kv-cache-dtype bfloat16"
        )
    config.load_config.load_format = METHOD
