"""Times FLUX's double block in diffusers: dense, in its own GGUF layers, and in those on our decoders.

Needs diffusers and gguf. The weights are seeded, and the tokens are those of a 1024 by 1024 image.
"""

import argparse
import copy
from functools import partial
from typing import Any

import gguf
import quixicore as qc
import quixicore.torch as qt
import torch
from diffusers.models.transformers.transformer_flux import FluxTransformerBlock
from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter
from torch.utils.benchmark import Timer

HEADS, HEAD, IMAGE_TOKENS, TEXT_TOKENS = 24, 128, 4096, 512


def as_loaded_from_gguf(dense: Any, format: str) -> Any:
    block, kind = copy.deepcopy(dense), gguf.GGMLQuantizationType(qc.describe_format(format)["gguf_type"])
    for name, layer in dense.named_modules():
        if isinstance(layer, torch.nn.Linear):
            with torch.device("meta"):
                packed = GGUFLinear(layer.in_features, layer.out_features, compute_dtype=layer.weight.dtype)
            data = qc.quantize(layer.weight.detach(), format, prepare=False).data
            packed.weight, packed.bias = GGUFParameter(data, quant_type=kind), layer.bias
            block.set_submodule(name, packed)
    return block


def milliseconds(block: Any, inputs: list[torch.Tensor]) -> float:
    """Eager, as diffusers runs it, so the host's time counts."""
    timer = Timer("step()", globals={"step": partial(block, *inputs)})
    return float(1000 * timer.blocked_autorange(min_run_time=1).median)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["q4_K", "iq4_xs"])
    parser.add_argument("--shrink", type=int, default=1, help="divides the shapes, for a quick check")
    parser.add_argument("--device", type=torch.device, default="cuda")
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    heads = HEADS // given.shrink
    dense = FluxTransformerBlock(heads * HEAD, heads, HEAD).to(given.device, torch.bfloat16)
    tokens = [(IMAGE_TOKENS // given.shrink,), (TEXT_TOKENS // given.shrink,), ()]
    inputs = [torch.randn(1, *each, heads * HEAD).to(given.device, torch.bfloat16) for each in tokens]
    if given.device.type == "cuda":
        print(f"On {torch.cuda.get_device_name(given.device)}")
    print(f"bf16: {milliseconds(dense, inputs):.2f} ms")
    for format in given.formats:
        block = as_loaded_from_gguf(dense, format)
        theirs = milliseconds(block, inputs)
        ours = milliseconds(qt.take_over_gguf(block), inputs)
        print(f"{format}: {ours:.2f} ms, GGUFLinear {theirs:.2f} ms ({theirs / ours:.2f} times)")


if __name__ == "__main__":
    main()
