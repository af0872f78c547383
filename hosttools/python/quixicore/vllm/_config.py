"""The two classes that vLLM knows by name."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig
from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader

from .._errors import Error
from . import METHOD

_NO_RELOAD = f"--quantization {METHOD} cannot load new weights into a running model"


class QuixiConfig(QuantizationConfig):
    """It holds no settings: the checkpoint describes each tensor, and the importers check its scheme."""

    def get_name(self) -> str:
        return METHOD

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16, torch.float32]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "QuixiConfig":
        return cls()

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        return METHOD if user_quant == METHOD else None

    def get_quant_method(self, layer: nn.Module, prefix: str) -> Any:
        from vllm.model_executor.layers.fused_moe import RoutedExperts
        from vllm.model_executor.layers.linear import LinearBase
        from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

        from ._experts import QuixiExpertsMethod
        from ._linear import QuixiLinearMethod

        if isinstance(layer, RoutedExperts):
            return QuixiExpertsMethod(layer.moe_config)
        return QuixiLinearMethod() if isinstance(layer, LinearBase | VocabParallelEmbedding) else None


class QuixiLoader(DefaultModelLoader):
    """A draft model shares its target's loader, so any model that is not ours loads as usual."""

    def __init__(self, load_config: Any) -> None:
        super().__init__(replace(load_config, load_format="auto"))
        self._for_new_model: Any = None

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> nn.Module:
        if model_config.quantization == METHOD:
            # Some models go by the scheme's name to read its tensors themselves, but ours arrive imported.
            model_config.hf_config.quantization_config = {"quant_method": METHOD}
        self._for_new_model = vllm_config
        return super().load_model(vllm_config=vllm_config, model_config=model_config, prefix=prefix)

    def load_weights(self, model: nn.Module, model_config: Any) -> None:
        if model_config.quantization != METHOD:
            super().load_weights(model, model_config)
            return
        if self._for_new_model is None:
            raise Error(_NO_RELOAD)
        from ._loader import load_weights

        self.track_weights_loading(model, load_weights(model, model_config, self._for_new_model))

    def get_all_weights(self, model_config: Any, model: nn.Module) -> Any:
        if model_config.quantization == METHOD:
            raise Error(_NO_RELOAD)
        return super().get_all_weights(model_config, model)


def register_classes() -> None:
    register_quantization_config(METHOD)(QuixiConfig)
    register_model_loader(METHOD)(QuixiLoader)
