"""Times the calibration of a few blocks of Llama-3-8B's shapes, and scales that to the whole model.

It does what `quixi quantize --calibrate TEXT` does between reading the weights and writing them.
"""

import argparse
import time

import torch
import transformers
from quixicore.torch._calibration.rounding import Rounder
from quixicore.torch._calibration.stages import stages
from quixicore.torch._slots import find_slots

SHAPES = {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
BLOCKS, LENGTH = 32, 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", default="q4_K")
    parser.add_argument("--tokens", type=int, default=128000)
    parser.add_argument("--blocks", type=int, default=3, help="to time; the first only warms up")
    parser.add_argument("--shrink", type=int, default=1, help="divides the shapes, for a quick check")
    parser.add_argument("--device", type=torch.device, default="cuda")
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    shapes = {name: size // given.shrink for name, size in SHAPES.items()}
    config = transformers.LlamaConfig(num_hidden_layers=given.blocks, **shapes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    samples = {"input_ids": torch.randint(config.vocab_size, (given.tokens // LENGTH, LENGTH))}
    ends = [time.monotonic()]
    for stage in stages(model, list(find_slots(model).values()), samples, given.device):
        for slot, inputs in stage.items():
            Rounder(inputs.hessian(0)).round(slot.value().cpu(), given.format)
        ends.append(time.monotonic())
    *blocks, head = torch.tensor(ends, dtype=torch.float64).diff().tolist()
    block = sum(blocks[1:]) / len(blocks[1:])
    minutes = (blocks[0] + (BLOCKS - 1) * block + head) / 60
    print(f"A block takes {block:.1f} s and the head {head:.1f} s, so the model takes {minutes:.1f} minutes.")
    if given.device.type == "cuda":
        peak = torch.cuda.max_memory_reserved(given.device) / 1e9
        print(f"The peak was {peak:.1f} GB on an {torch.cuda.get_device_name(given.device)}.")


if __name__ == "__main__":
    main()
