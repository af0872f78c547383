"""`quixi quantize --mix` gives each tensor the type that llama-quantize gives it."""

import re
from itertools import product

import gguf
import numpy as np
from programs import finish, run
from support import Case

LAYER = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
FUSED = ("attn_qkv", "attn_output", "ffn_up", "ffn_down")
# Between them they meet every rule that a model's shape decides.
MODELS = {
    "grouped": {"layers": 32, "kv_heads": 2},
    "tied and ragged": {"layers": 17, "cols": 96, "tied": True},
    "70B": {"layers": 80, "kv_heads": 1},
    "8 experts": {"layers": 24, "experts": 8},
    "many experts": {"architecture": "qwen2moe", "layers": 18, "experts": 5, "shared": True},
    "falcon": {"architecture": "falcon", "layers": 33, "names": FUSED},
}


def types_by_llama_cpp(*words):
    done = run("llama-quantize", "--dry-run", *words)
    rows = re.findall(
        r"\] +(\S+) +- \[.*?\], type = +(\w+), .*?(?:\((\w+)\))?$", done.stdout + done.stderr, re.M
    )
    return {name: (new or old).lower() for name, old, new in rows}


def llama_cpps_mixes():
    listed = run("llama-quantize", "--help", status=1).stdout
    return re.findall(r"^ +\d+ +or +(\w+) +:", listed, re.M)


class Mixes(Case):
    def write(
        self,
        layers,
        architecture="llama",
        kv_heads=8,
        cols=256,
        experts=0,
        shared=False,
        tied=False,
        names=LAYER,
    ):
        """Only the sizes that matter to a mix are a model's. Also writes an importance matrix."""
        writer = gguf.GGUFWriter(self.folder / "model.gguf", architecture)
        sizes = {
            "block_count": layers,
            "context_length": 64,
            "embedding_length": 256,
            "feed_forward_length": 256,
        }
        sizes |= {"attention.head_count": 8, "attention.head_count_kv": kv_heads, "vocab_size": 2}
        for key, size in (sizes | {"expert_count": experts, "expert_used_count": min(experts, 2)}).items():
            writer.add_uint32(f"{architecture}.{key}", size)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_layer_norm_eps(1e-5)
        shapes = dict.fromkeys(("token_embd",) if tied else ("token_embd", "output"), (2, cols))
        for layer, name in product(range(layers), names):
            is_stack = experts and name.startswith("ffn")
            shapes[f"blk.{layer}.{name}" + ("_exps" if is_stack else "")] = (
                (experts, 2, cols) if is_stack else (2, cols)
            )
            if is_stack:
                shapes[f"blk.{layer}.ffn_gate_inp"] = (experts, cols)
            if is_stack and shared:
                shapes[f"blk.{layer}.{name}_shexp"] = (2, cols)
        random = np.random.default_rng(1)
        # All of one size, so that no format's range is tried more than once.
        finish(
            writer,
            {
                f"{name}.weight": random.choice(np.float32([-0.02, 0.02]), shape)
                for name, shape in shapes.items()
            },
        )

        writer = gguf.GGUFWriter(self.folder / "imatrix.gguf", "imatrix")
        writer.add_array("imatrix.datasets", ["none"])
        writer.add_uint32("imatrix.chunk_count", 1)
        writer.add_uint32("imatrix.chunk_size", 1)
        sums = {}
        for name, shape in shapes.items():
            count = shape[0] if len(shape) == 3 else 1
            sums |= {
                f"{name}.weight.in_sum2": np.ones((count, cols), np.float32),
                f"{name}.weight.counts": np.ones((count, 1), np.float32),
            }
        finish(writer, sums)

    def check(self, mix, has_importance):
        model, importance = self.folder / "model.gguf", [self.folder / "imatrix.gguf"] * has_importance
        theirs = types_by_llama_cpp(*["--imatrix"] * has_importance, *importance, model, mix)
        plan = self.quixi(
            "quantize",
            model,
            "out.gguf",
            "--dry-run",
            "--mix",
            mix,
            *["--importance"] * has_importance,
            *importance,
        )
        ours = {tensor["name"]: tensor["type"].lower() for tensor in plan["tensors"]}
        self.assertEqual(len(theirs), len(ours))
        self.assertEqual(
            {name: (kind, theirs[name]) for name, kind in ours.items() if kind != theirs[name]}, {}
        )

    def test_every_mix(self):
        mixes = llama_cpps_mixes()
        self.assertGreater(len(mixes), 30)
        for turn, (name, model) in enumerate(MODELS.items()):
            self.write(**model)
            for index, mix in enumerate(mixes):
                if mix == "Q1_0" and "ragged" in name:
                    continue  # llama-quantize refuses it.
                with self.subTest(name, mix=mix):
                    self.check(mix, (turn + index) % 2)

    def test_the_file_is_named_for_its_mix(self):
        self.write(layers=2)
        self.quixi("quantize", "model.gguf", "ours.gguf", "--format", "q3_k_l")
        run("llama-quantize", self.folder / "model.gguf", self.folder / "theirs.gguf", "Q3_K_L")
        ours, theirs = (gguf.GGUFReader(self.folder / name) for name in ("ours.gguf", "theirs.gguf"))
        self.assertEqual(*(each.fields["general.file_type"].contents() for each in (ours, theirs)))
        self.assertEqual(
            *({tensor.name: tensor.tensor_type for tensor in each.tensors} for each in (ours, theirs))
        )
