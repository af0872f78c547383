"""The plugin that vLLM finds by its entry point, and knows as `--quantization quixi`.

_arguments.py  the engine's settings: which loader runs, what is refused, and a config for a lone file
_config.py     what vLLM asks for each layer's method
_loader.py     one load
_tensors.py    a checkpoint's tensors, under the names that vLLM's models expect
_stand_ins.py  follows vLLM's own cutting and merging of weights, without their values
_row_map.py    what that leaves: where each row of a parameter lies in the checkpoint
_linear.py     linear layers, embeddings and heads
_experts.py    MoE layers

Every process of vLLM calls `register`, whatever it serves, so most of these are imported on demand.
"""

from functools import cache, wraps
from importlib import metadata
from typing import Any

from .._errors import Error

METHOD = "quixi"
# vLLM's interfaces for layers and loaders change with every minor release.
_RELEASE = "0.26"


@cache
def register() -> None:
    from vllm.engine.arg_utils import EngineArgs

    version, create = metadata.version("vllm"), EngineArgs.create_engine_config
    is_supported = version.startswith(f"{_RELEASE}.")
    if is_supported:
        from ._config import register_classes

        register_classes()

    # vLLM has no hook by which a quantization method chooses its loader, or opens a file with no config.json.
    @wraps(create)
    def create_engine_config(arguments: Any, *others: Any, **named: Any) -> Any:
        is_asked = arguments.quantization == METHOD
        if not is_supported:
            if is_asked:
                raise Error(f"--quantization {METHOD} needs vLLM {_RELEASE}, but this is {version}")
            return create(arguments, *others, **named)
        if is_asked:
            from ._arguments import describe_lone_file

            describe_lone_file(arguments)
        config = create(arguments, *others, **named)
        if config.model_config.quantization == METHOD:  # A packed folder asks for it by itself.
            from ._arguments import choose_loader

            choose_loader(config)
        return config

    EngineArgs.create_engine_config = create_engine_config
