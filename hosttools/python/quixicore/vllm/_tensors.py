"""A checkpoint's tensors as vLLM's models expect them: named and shaped as in the Hub's files."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from .._checkpoint import Checkpoint
from .._errors import Error
from .._registry import is_named_as
from ..torch._loading import refuse_without_transformers

refuse_without_transformers()

from transformers.core_model_loading import dot_natural_key, revert_weight_conversion  # noqa: E402

from ..torch._transformers.files import find_checkpoint  # noqa: E402
from ..torch._transformers.gguf import GgufModel  # noqa: E402
from ..torch._transformers.opening import skeleton_of  # noqa: E402
from ..torch._transformers.routes import Routes  # noqa: E402
from ..torch._transformers.sources import Source, Sources, sources_of  # noqa: E402


def find_files(name: str, revision: str | None, cache: str | None) -> Path:
    """A path, a repository of the Hub, or OWNER/REPOSITORY/FILE.gguf there."""
    parts, gguf_file = name.split("/", 2), None
    if name.endswith(".gguf") and len(parts) == 3 and not Path(parts[0]).exists():
        name, gguf_file = "/".join(parts[:2]), parts[2]
    found = find_checkpoint(name, gguf_file, None, {"revision": revision, "cache_dir": cache})
    if found is None:
        raise Error(f"{name} has no safetensors or GGUF weights")
    return found.absolute()


def open_checkpoint(path: Path) -> Checkpoint:
    return Checkpoint(path, "torch")


def gguf_model(checkpoint: Checkpoint) -> GgufModel | None:
    return GgufModel(checkpoint) if "general.architecture" in checkpoint.metadata else None


def _parameters(skeleton: Any, sources: Sources, value_of: Callable[[Source], Tensor]) -> dict[str, Tensor]:
    """Those of transformers' model. It has an expert's gate and up rows in one, where GGUF has two."""
    routes, converters = Routes(skeleton, []), {}
    parts: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(sources.tensors, key=dot_natural_key):
        route = routes.of(name)
        if route.target not in routes.state:
            raise Error(f"{type(skeleton).__name__} has no place for the checkpoint's {name}")
        parts[route.target][route.part].append(value_of(sources.tensors[name]))
        converters[route.target] = route.convert
    return {target: convert(parts.pop(target))[target] for target, convert in converters.items()}


def tensors_of(
    checkpoint: Checkpoint, model_config: Any, value_of: Callable[[Source], Tensor]
) -> Iterator[tuple[str, Tensor]]:
    gguf, sources = gguf_model(checkpoint), sources_of(checkpoint)
    if gguf is None and not sources.has_model_names:
        # In the model's order, so that a file's order does not scatter a module's tensors.
        for name in sorted(sources.tensors, key=dot_natural_key):
            if not is_named_as("harmless", name):
                yield name, value_of(sources.tensors[name])
        return
    config = model_config.hf_config
    model_class = getattr(transformers, config.architectures[0], transformers.AutoModelForCausalLM)
    skeleton = skeleton_of(config, model_class, model_config.trust_remote_code)
    shapes = {name: each.shape for name, each in skeleton.named_parameters(remove_duplicate=False)}
    parameters = _parameters(skeleton, sources if gguf is None else gguf.sources(shapes), value_of)
    if gguf is not None:  # llama.cpp takes a bias that is absent as zeros.
        absent = [name for name in shapes.keys() - parameters.keys() if name.endswith(".bias")]
        parameters |= {name: torch.zeros(shapes[name]) for name in absent}
    parameters = revert_weight_conversion(skeleton, parameters)
    for name in list(parameters):
        yield name, parameters.pop(name)
