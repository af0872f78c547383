"""diffusers' GGUF layers on our decoders.

Its offloading, its LoRA loaders and `dequantize()` all read a layer's weight as the file's bytes, so those
stay as they are. An image has thousands of tokens, and decoding a matrix in one launch takes a small part
of the time of its product.
"""

from typing import Any

import torch
from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter
from gguf import GGMLQuantizationType
from torch import Tensor, nn

from .._errors import Error
from .._registry import FORMAT, description, formats
from .._weights import CANONICAL
from ._dispatch import OnlyBytes
from ._products import decoded


class QuixiGGUFLinear(GGUFLinear):
    """Hooks keep the `forward` that they found, so this overrides the two methods that it calls."""

    formats: dict[int, str]  # By ggml's number for the type.

    def _dense(self) -> Tensor:
        """The type is read at each call, since loading a state dict may put other weights here."""
        weight = self.weight
        if not isinstance(weight, GGUFParameter):
            return weight
        kind, header = int(weight.quant_type), (CANONICAL, 1, *weight.quant_shape)
        data = weight.as_tensor().contiguous()
        if kind == GGMLQuantizationType.BF16:
            return data.view(torch.bfloat16)
        return decoded(OnlyBytes((self.formats[kind], *header), data), self.compute_dtype)

    def forward_native(self, inputs: Tensor) -> Tensor:
        dtype = self.compute_dtype
        bias = None if self.bias is None else self.bias.to(dtype)
        return nn.functional.linear(inputs.to(dtype), self._dense().to(dtype), bias)

    forward_cuda = forward_native


def take_over(model: Any) -> None:
    parts = [model] if isinstance(model, nn.Module) else getattr(model, "components", {}).values()
    modules = (each for part in parts if isinstance(part, nn.Module) for each in part.modules())
    layers = [each for each in modules if type(each) in (GGUFLinear, QuixiGGUFLinear)]
    if not layers:
        raise Error(
            f"this {type(model).__name__} has none of diffusers' GGUF layers; "
            "load it from a GGUF file, with quantization_config=GGUFQuantizationConfig(...)"
        )
    types = {description(FORMAT, name)["gguf_type"]: name for name in formats()}
    found = {each.weight.quant_type for each in layers if isinstance(each.weight, GGUFParameter)}
    if missing := sorted(kind.name for kind in found - types.keys() - {GGMLQuantizationType.BF16}):
        raise Error(f"no registered format reads the GGUF type {', '.join(missing)}; see QUIXICORE_FORMATS")
    for layer in layers:
        layer.__class__, layer.formats = QuixiGGUFLinear, types
