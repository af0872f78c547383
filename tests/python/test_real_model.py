"""SmolLM2-135M-Instruct, beside llama.cpp. QUIXICORE_LLAMA_CPP names the folder of its programs."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import huggingface_hub
import models
import quixicore.torch as qt
import torch
import transformers
from support import DEVICE, QUIXI, ROOT, divergence, llama_cpp_program
from test_generate import GenerateCase

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "The capital of France is"


def llama_cpp(program, *words):
    path = llama_cpp_program(program)
    return subprocess.run([path, *map(str, words)], capture_output=True, text=True, check=True).stdout


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(
        False
    )


def write_smollm(path):
    """As a GGUF in f16. Gives the folder that it came from."""
    try:
        # By name, since a mirror may not list a model's files.
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            source = Path(huggingface_hub.hf_hub_download(NAME, file)).parent
    except OSError as error:
        raise unittest.SkipTest(f"{NAME} cannot be downloaded: {error}") from None
    model = load(source)
    models.write_gguf(model, path, lambda writer: models.add_smollm_tokenizer(writer, source, model.config))
    return source


class SmolLm(GenerateCase):
    @classmethod
    def setUpClass(cls):
        if not llama_cpp_program("llama-quantize"):
            raise unittest.SkipTest("llama.cpp is not installed")
        shared = tempfile.TemporaryDirectory()
        cls.addClassCleanup(shared.cleanup)
        cls.dense, cls.theirs = Path(shared.name) / "f16.gguf", Path(shared.name) / "Q4_K_M.gguf"
        cls.source = write_smollm(cls.dense)
        llama_cpp("llama-quantize", cls.dense, cls.theirs, "Q4_K_M")
        cls.tokenizer = transformers.AutoTokenizer.from_pretrained(cls.source)
        cls.prompt = cls.tokenizer.encode((ROOT / "LICENSE").read_text())[:160]

    def test_their_file_runs_here(self):
        reference = models.adopt_weights(load(self.source), models.decoded_tensors(self.theirs))
        print(
            f"quixi generate diverges by {self.check(self.theirs, reference, self.prompt):.1e}",
            file=sys.stderr,
        )
        packed, ids = (
            qt.load_model(self.theirs, device=DEVICE, dtype=torch.float32),
            torch.tensor([self.prompt]),
        )
        self.assertLess(
            divergence(reference(ids).logits, packed(ids.to(DEVICE)).logits),
            1e-6 if DEVICE == "cpu" else 1e-3,
        )

    def test_our_file_runs_there(self):
        (self.folder / "text").write_text((ROOT / "README.md").read_text())
        llama_cpp(
            "llama-imatrix",
            "-m",
            self.dense,
            "-f",
            self.folder / "text",
            "-c",
            128,
            "--chunks",
            2,
            "-o",
            self.folder / "imatrix.gguf",
        )
        report = self.quixi(
            "quantize", self.dense, "ours.gguf", "--format", "q4_K", "--importance", "imatrix.gguf"
        )
        self.assertEqual(sum(tensor["importance"] for tensor in report["tensors"]), 30 * 7)
        self.assertIn(
            f"{QUESTION} Paris", llama_cpp("llama-simple", "-m", self.folder / "ours.gguf", "-n", 4, QUESTION)
        )

    def test_our_encoders_are_as_good_on_the_same_tensors(self):
        dense, model = models.decoded_tensors(self.dense), load(self.source)
        exact = {name: each for name, each in dense.items() if "ffn_down" in name}

        def logits_with(changed):
            return models.adopt_weights(model, dense | changed)(torch.tensor([self.prompt])).logits

        expected = logits_with({})
        for format in ("q4_K", "q6_K"):
            rule = ("--tensor-type", f"ffn_down={format}")  # No other tensor's K is whole blocks.
            llama_cpp("llama-quantize", *rule, self.dense, self.folder / "theirs.gguf", "Q8_0")
            self.quixi("quantize", self.dense, "ours.gguf", "--format", format)
            ours, theirs = (
                models.decoded_tensors(self.folder / name) for name in ("ours.gguf", "theirs.gguf")
            )
            for name, values in exact.items():
                self.assertLess((ours[name] - values).norm(), 1.03 * (theirs[name] - values).norm(), name)
            own, peer = (
                divergence(expected, logits_with({name: each[name] for name in exact}))
                for each in (ours, theirs)
            )
            self.assertLess(own, 1.03 * peer, format)

    def test_the_text_example(self):
        example = [
            sys.executable,
            ROOT / "hosttools/examples/generate_text.py",
            self.theirs,
            self.source / "tokenizer.json",
        ]
        text = subprocess.check_output(
            [*example, QUESTION, "-n", "3"], env=os.environ | {"PATH": str(Path(QUIXI).parent)}, text=True
        )
        self.assertIn(f"{QUESTION} Paris", text)
