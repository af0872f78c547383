"""Writes the first inputs of each fuzz target. Usage: seeds.py FOLDER"""

import json
import random
import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/python"))


def gguf_files(scratch):
    for order in gguf.GGUFEndian:
        writer = gguf.GGUFWriter(scratch, "llama", endianess=order)
        writer.add_array("list", [["a", "b"], ["c"]])
        writer.add_bool("flag", True)
        writer.add_custom_alignment(8)
        writer.add_tensor("w", np.ones((2, 32), np.float16))
        writer.add_tensor("exps", np.ones((2, 1, 34), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
        for write in (
            writer.write_header_to_file,
            writer.write_kv_data_to_file,
            writer.write_tensors_to_file,
            writer.close,
        ):
            write()
        yield scratch.read_bytes()


def quantized_layers():
    import schemes

    packers = (schemes.gptq, schemes.awq, schemes.pack_quantized, schemes.hqq)
    yield from (pack(schemes.Integers(8, 64, 32, act_order=pack is schemes.gptq)) for pack in packers)
    for bits in (2, 3, 8):
        yield schemes.gptq(schemes.Integers(32, 128, 128, bits=bits))
        yield schemes.gptq(schemes.Integers(32, 64, 32, symmetric=True, act_order=True, bits=bits), version=2)
        yield schemes.pack_quantized(schemes.Integers(2, 64, 32, bits=bits))
    yield schemes.pack_quantized(schemes.Integers(2, 64, 32, bits=3), crossing=False)
    for symmetric in (True, False):
        yield schemes.int_quantized(schemes.Integers(2, 32, -1, symmetric, bits=8))
    yield from (schemes.bitsandbytes(2, 64, nested=nested) for nested in (False, True))
    yield from (schemes.mlx(schemes.Integers(2, 64, 64, bits=bits)) for bits in (2, 3, 4, 5, 6, 8))
    yield from (schemes.fp8(2, cols, tile) for cols in (32, 128) for tile in ("channel", (1, 32), (128, 128)))
    yield from (schemes.nvfp4(2, 16, False), schemes.nvfp4(2, 16, True), schemes.mxfp4(2, 1, 32))


def with_one_tensor_changed(tensors):
    """Mutating bytes seldom keeps a file's offsets right, so it would not reach the importers with these."""
    name = random.choice(list(tensors))
    shape = [
        random.choice((0, 1, 2, 3, extent, extent, 2 * extent, extent + 1)) for extent in tensors[name].shape
    ]
    shape = random.choice((shape, shape, shape[::-1], shape[1:], [1, *shape], tensors[name].shape))
    dtype = random.choice(
        (*[tensors[name].dtype] * 4, torch.int64, torch.uint8, torch.float32, torch.bfloat16)
    )
    values = torch.tensor([-1, 0, 1, 2, 8, 64, 2**31 - 1, 2**62, -(2**63)])
    return tensors | {name: values[torch.randint(len(values), tuple(shape))].to(dtype)}


def main():
    folder = Path(sys.argv[1])
    shutil.copytree(ROOT / "manifests", folder / "manifest", dirs_exist_ok=True)
    ggufs = list(gguf_files(folder / "scratch"))
    models = [({}, file) for file in (*ggufs, (ROOT / "tests/python/version1.safetensors").read_bytes())]
    for tensors, settings, _ in quantized_layers():
        key = "quantization" if "mode" in settings else "quantization_config"  # MLX has its own.
        for each in (tensors, *(with_one_tensor_changed(tensors) for _ in range(200))):
            file = safetensors.torch.save({f"w.{name}": tensor.contiguous() for name, tensor in each.items()})
            models.append(({key: settings}, file))
    seeds = {
        "gguf": ggufs,
        "safetensors": [file for _, file in models[len(ggufs) :: 100]],
        "index": [b'{"metadata": {"total_size": 4}, "weight_map": {"a": "x/1.safetensors", "b": "2"}}'],
        "model": [json.dumps(config).encode() + b"\0" + file for config, file in models],
    }
    for target, inputs in seeds.items():
        (folder / target).mkdir(exist_ok=True)
        for index, content in enumerate(inputs):
            (folder / target / f"seed{index}").write_bytes(content)


if __name__ == "__main__":
    main()
