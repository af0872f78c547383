"""What from_pretrained is told, and what config.json keeps."""

from collections.abc import Mapping
from typing import Any

from transformers.quantizers.auto import register_quantization_config
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._activations import check_activations
from .._calibration.samples import Calibration
from .._packer import Importance, Packer

METHOD = "quixi"


class QuixiConfig(QuantizationConfigMixin):
    """Makes `from_pretrained` pack each layer as it loads. The arguments are those of `quantize_model`."""

    def __init__(
        self,
        format: str,
        *,
        rules: Mapping[str, str] | None = None,
        fallback: str = "",
        importance: Importance = None,
        search: bool = False,
        calibrate: Calibration = False,
        activations: str = "auto",
    ) -> None:
        self.quant_method, self.format, self.rules = METHOD, format, dict(rules or {})
        self.fallback, self.importance, self.search = fallback, importance, search
        self.calibrate, self.activations = calibrate, activations
        check_activations(activations)
        self.packer()  # A mistake shows now, and not after a download.

    def packer(self) -> Packer | None:
        return Packer(self.format, self.rules, self.fallback, self.importance, self.search, self.calibrate)

    def to_dict(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("quant_method", "format", "rules", "fallback", "search")
        }


@register_quantization_config(METHOD)
class PackedModelConfig(QuixiConfig):
    """Of a model that is packed already. It only records how: the files describe each tensor.

    transformers would ignore a second config of the same class, but refuses one of another.
    """

    def __init__(self, format: str = "", **recorded: Any) -> None:
        self.quant_method, self.format, self.importance = METHOD, format, None
        self.rules, self.fallback = recorded.get("rules", {}), recorded.get("fallback", "")
        self.search, self.calibrate = recorded.get("search", False), False
        self.activations = "auto"

    def packer(self) -> None:
        return None
