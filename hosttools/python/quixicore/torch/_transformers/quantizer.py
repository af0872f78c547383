"""The hooks that from_pretrained and save_pretrained call."""

import copy
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.core_model_loading import WeightConverter, WeightRenaming
from transformers.quantizers import HfQuantizer
from transformers.quantizers.auto import register_quantizer

from ..._checkpoint import Checkpoint
from ..._errors import Error
from ..._registry import model_data
from .._activations import set_activations
from .._quantizing import pack_in_place, report_dense_share
from .config import METHOD, PackedModelConfig, QuixiConfig
from .loader import Loader
from .placement import Placement
from .saving import packed_file
from .sources import Sources, sources_of

_SPARE = "quixicore spare tensor"


@dataclass
class Request:
    """What load_model knows that from_pretrained has no argument for."""

    device: torch.device
    sources: Sources = field(default_factory=Sources)
    loader: Loader | None = None


request: ContextVar[Request | None] = ContextVar("request", default=None)


class _Claim(WeightRenaming):
    """Comes before the model's own renamings, and hides the loader's tensors from them under a number."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(METHOD, METHOD)
        self.loader = loader
        self.targets: list[str] = []

    def rename_source_key(self, source_key: str) -> tuple[str, None]:
        if self.loader.is_spare(source_key):
            return _SPARE, None
        if (target := self.loader.claim(source_key)) is None:
            return source_key, None
        self.targets.append(target)
        return f"<claimed {len(self.targets) - 1}>", None


class _Delivery(WeightConverter):
    """Comes before the model's own converters, and takes the claimed tensors to the loader."""

    def __init__(self, claim: _Claim) -> None:
        super().__init__(METHOD, METHOD, [None])
        self.claim = claim

    def __deepcopy__(self, memo: Any) -> "_Delivery":
        return self

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        found = re.search(r"<claimed (\d+)>", source_key)
        return (source_key, None) if found is None else (self.claim.targets[int(found[1])], METHOD)

    def add_tensor(
        self, target_key: str, source_key: str, source_pattern: str, future: Callable[[], Tensor]
    ) -> None:
        self.claim.loader.add(source_key, future)

    def convert(self, layer_name: str, loading_info: Any, **_: Any) -> dict[str, Tensor]:
        return self.claim.loader.load(layer_name, loading_info.missing_keys)


def _guarded_configs(config: Any) -> list[Any]:
    """A text model's class is given that part of the config alone."""
    return [config, *filter(None, [vars(config).get("text_config")])]


def set_guard(config: Any, present: bool) -> None:
    """See "guard" in hosttools/model/data/tensors.jsonc."""
    name = model_data("tensors")["guard"]
    for part in _guarded_configs(config):
        others = {
            key: each for key, each in (vars(part).pop("fusion_config", None) or {}).items() if key != name
        }
        if others or present:
            part.fusion_config = others | ({name: True} if present else {})


@register_quantizer(METHOD)
class QuixiQuantizer(HfQuantizer):
    is_trainable = True
    is_compileable = True

    def __init__(self, quantization_config: QuixiConfig, **options: Any) -> None:
        # Otherwise transformers would read every tensor at once, and not cast the renamed ones.
        super().__init__(quantization_config, **options | {"pre_quantized": False})
        self.device_map: dict[str, Any] = {"": "cpu"}
        self.loader: Loader | None = None

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **_: Any) -> None:
        """It is called again once a map such as "auto" has been worked out."""
        if isinstance(device_map, dict):
            self.device_map = device_map
        elif device_map is None and (given := request.get()) is not None:
            self.device_map = {"": given.device}
        if self.loader is not None:
            self.loader.placement = Placement(self.device_map)

    def update_attn_implementation(self, config: Any) -> Any:
        """This is the one hook that sees the config before the model is made."""
        if getattr(config, "distributed_config", None) is not None:
            raise Error(
                "transformers cannot shard packed weights; use ColumnParallelLinear and RowParallelLinear"
            )
        set_guard(config, present=False)
        return config

    update_tp_plan = update_attn_implementation  # Its place in older releases, such as 5.17.

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None, **_: Any
    ) -> None:
        given = request.get()
        if given is not None and not checkpoint_files:
            sources = given.sources
        elif checkpoint_files and checkpoint_files[0].endswith(".safetensors"):
            sources = sources_of(Checkpoint._of_shards(checkpoint_files, "torch"))
        else:
            sources = Sources()
        self.loader = Loader(model, sources, self.quantization_config.packer())
        self.loader.placement = Placement(self.device_map)
        if given is not None:
            given.loader = self.loader
        model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), _SPARE}

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any = None) -> list[Any]:
        if self.loader is None:  # An adapter is being loaded.
            return weight_conversions
        claim = _Claim(self.loader)
        return [claim, _Delivery(claim), *self.loader.begin(weight_conversions)]

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return (self.loader and self.loader.element_size(param_name)) or float(param.element_size())

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        loader, self.loader = self.loader, None
        assert loader is not None
        loader.finish()
        if loader.packer is not None and loader.packer.calibrates:
            pack_in_place(model, loader.packer)
        del model.is_quantized  # It only forbids casts, which packed modules take well.
        if loader.packed or loader.added_biases or loader.packer is not None:
            adopt(model, self.quantization_config)
            set_activations(model, self.quantization_config.activations)
            report_dense_share(model)
        else:
            self.remove_quantization_config(model)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        model.config.quantization_config = self.quantization_config
        set_guard(model.config, present=True)
        model._weight_conversions = []
        return packed_file(model)


def adopt(model: nn.Module, made_by: QuixiConfig) -> None:
    """Makes save_pretrained write the packed layout, for every transformers model within this one."""
    parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)]
    quantizer = QuixiQuantizer(PackedModelConfig(**made_by.to_dict()))
    # A dense model may share the config.
    copies: dict[int, Any] = {}
    for part in parts:
        copy.deepcopy(part.config, copies)
    for module in model.modules():
        if id(vars(module).get("config")) in copies and module.config is not None:
            module.config = copies[id(module.config)]
    for part in parts:
        part.hf_quantizer, part.quantization_method = quantizer, METHOD
    for part in parts[:1]:
        part.config.quantization_config = quantizer.quantization_config
