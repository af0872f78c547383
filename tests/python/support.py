import json
import logging
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import quixicore as qc
import torch
from safetensors.torch import save_file

DEVICE = os.environ.get("QUIXICORE_DEVICE", "cpu")
QUIXI = str(Path(qc.__file__).parent / "bin" / "quixi")
ROOT = Path(__file__).resolve().parents[2]
# Relative L2 errors of a product, as CONTRIBUTING.md has them.
LIMITS = {torch.float16: 2e-3, torch.bfloat16: 1e-2, torch.float32: 1e-5 if DEVICE == "cpu" else 2e-3}
logging.getLogger("quixicore").setLevel(logging.ERROR)  # Much of a tiny model stays dense.


def llama_cpp_program(name):
    """Its path, or None. QUIXICORE_LLAMA_CPP names the folder."""
    return shutil.which(name, path=os.environ.get("QUIXICORE_LLAMA_CPP"))


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype)


def divergence(expected_logits, logits):
    """The mean KL divergence over tokens."""
    p, q = (each.double().cpu().log_softmax(-1) for each in (expected_logits, logits))
    return (p.exp() * (p - q)).sum(-1).mean().item()


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(1)
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def assert_close(self, actual, expected, limit=None):
        self.assertEqual(actual.shape, expected.shape)
        error = (actual.double().cpu() - expected.double().cpu()).norm() / expected.double().norm().cpu()
        self.assertLessEqual(error.item(), limit or LIMITS[actual.dtype])

    def assert_same(self, actual, expected):
        torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0)

    def refused(self, pattern, kind=qc.Error):
        return self.assertRaisesRegex(kind, pattern)

    def run_quixi(self, *words, **options):
        return subprocess.run(
            [QUIXI, *map(str, words)], cwd=self.folder, capture_output=True, text=True, **options
        )

    def quixi(self, *words):
        done = self.run_quixi(*words, "--json")
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def quixi_refuses(self, pattern, *words, status=1, **options):
        """It must also leave the folder as it was."""
        before = self.contents()
        done = self.run_quixi(*words, **options)
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        self.assertRegex(done.stderr, pattern)
        self.assertEqual(self.contents(), before)

    def outside_format(self, *more):
        """A folder with the plugin of row8, which has only four operations unless it is asked for more."""
        plugins = self.folder / "plugins"
        plugins.mkdir()
        shutil.copy(Path(QUIXI).with_name("test_cli_row8.so"), plugins)
        kernels = [
            {"operation": name, "devices": "cpu"}
            for name in ("quantize", "dequantize", "prepare", "qgemm", *more)
        ]
        planes = {"row_scale": {"dtype": ["f32", "f64"], "shape": ["N"], "row_axis": 0}}
        manifest = {
            "schema_version": 1,
            "name": "row8",
            "family": "quantization",
            "library": "test_cli_row8.so",
            "abi": 1,
        }
        formats = {"row8": {"block_length": 4, "block_bytes": 4, "planes": planes}}
        (plugins / "row8.yaml").write_text(json.dumps(manifest | {"formats": formats, "kernels": kernels}))
        return plugins

    def contents(self):
        return {path: hash(path.read_bytes()) for path in self.folder.rglob("*") if path.is_file()}

    def save(self, tensors, config=None, name="in"):
        """Makes a model's folder."""
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        save_file(
            {key: each.contiguous() for key, each in tensors.items()},
            folder / "model.safetensors",
            {"format": "pt"},
        )
        if config is not None:
            (folder / "config.json").write_text(json.dumps(config))
        return folder
