"""device_map, offloading, and the memory that loading takes."""

import subprocess
import sys
import unittest
from importlib.util import find_spec

import models
import quixicore.torch as qt
import torch
from every_model import quietly
from support import DEVICE
from test_quantizer import Causal, QuantizerCase
from tiny_models import logits_of

setUpModule = quietly
MAIN = "cpu" if DEVICE == "cpu" else 0
# A first, tiny load brings in the libraries. The kernel's peak counts mapped files too.
MEASURE = """
import re, sys, torch, transformers, quixicore.torch as qt
def load(folder):
    options = {"quantization_config": qt.QuixiConfig("q4_0"), "device_map": sys.argv[3]}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
def memory(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
load(sys.argv[1])
open("/proc/self/clear_refs", "w").write("5")
before = memory("VmRSS")
model = load(sys.argv[2])
print(memory("VmHWM") - before if sys.argv[3] == "cpu" else torch.cuda.max_memory_allocated())
print(model.get_memory_footprint())
"""


@unittest.skipUnless(find_spec("accelerate"), "accelerate is not installed")
class Offloading(QuantizerCase):
    def maps(self):
        parts = [
            "model.embed_tokens",
            "model.layers.0",
            "model.layers.1",
            "model.norm",
            "model.rotary_emb",
            "lm_head",
        ]
        yield dict(zip(parts, [MAIN, "disk", "cpu", MAIN, MAIN, MAIN], strict=True))
        yield dict(zip(parts, ["disk", MAIN, "disk", "cpu", MAIN, "disk"], strict=True))

    def test_an_offloaded_model_is_the_same_model(self):
        for kind in ("qwen2", "gpt_oss"):
            _, folder = self.saved(kind, tie_word_embeddings=kind == "qwen2")
            whole = self.load(folder, "nvfp4")
            expected = logits_of(whole)
            for device_map in self.maps():
                with self.subTest(kind, **device_map):
                    options = {
                        "device_map": device_map,
                        "offload_folder": self.folder / "offload",
                        "dtype": torch.float32,
                    }
                    model = Causal.from_pretrained(
                        folder, quantization_config=qt.QuixiConfig("nvfp4"), **options
                    )
                    model.save_pretrained(self.folder / "saved")
                    for each in (
                        model,
                        Causal.from_pretrained(self.folder / "saved", **options),
                        qt.load_model(self.folder / "saved", **options),
                        qt.quantize_model(Causal.from_pretrained(folder, **options), "nvfp4"),
                    ):
                        self.assertEqual(qt.format_shares(each), qt.format_shares(whole))
                        self.assertFalse(
                            any(
                                buffer.is_cuda and buffer.dtype == torch.uint8
                                for buffer in each.model.layers[1].buffers()
                            )
                        )
                        ids = torch.randint(3, 100, (2, 12), generator=torch.Generator().manual_seed(0))
                        with torch.no_grad():
                            self.assert_close(each(ids.to(DEVICE)).logits, expected, 1e-5)

    def test_auto_plans_by_the_packed_size(self):
        dense, folder = self.saved(num_hidden_layers=6)
        size = dense.get_memory_footprint()
        for share, places in ((0.25, {MAIN}), (0.08, {MAIN, "disk"})):
            options = {
                "device_map": "auto",
                "max_memory": {MAIN: int(share * size)},
                "offload_folder": self.folder / "offload",
            }
            model = Causal.from_pretrained(
                folder, quantization_config=qt.QuixiConfig("q4_0"), dtype=torch.float32, **options
            )
            self.assertEqual(set(getattr(model, "hf_device_map", {"": MAIN}).values()), places)
            self.assertEqual(
                model.generate(
                    torch.tensor([[5, 6]], device=DEVICE), min_new_tokens=3, max_new_tokens=3
                ).shape,
                (1, 5),
            )

    def test_peak_memory_is_the_packed_model_and_one_dense_tensor(self):
        _, tiny = self.saved("mixtral")
        sizes = {"hidden_size": 1024, "num_hidden_layers": 6, "intermediate_size": 2816, "vocab_size": 16000}
        for kind, more in (("llama", {}), ("mixtral", {"num_hidden_layers": 2, "vocab_size": 300})):
            with self.subTest(kind):
                dense = models.seeded(kind, **sizes | more).bfloat16()
                dense.save_pretrained(self.folder / f"large {kind}")
                command = [sys.executable, "-c", MEASURE, tiny, self.folder / f"large {kind}", DEVICE]
                peak, packed = map(
                    int, subprocess.run(command, capture_output=True, check=True).stdout.split()
                )
                largest = max(each.nbytes for each in dense.parameters())
                print(
                    f"{kind}: {peak / (1.15 * packed + largest):.2f} of the memory allowed", file=sys.stderr
                )
                self.assertLess(peak, 1.15 * packed + largest)
