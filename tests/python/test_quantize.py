"""quixi quantize, and the files that it writes."""

import copy
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import models
import numpy as np
import quixicore as qc
import quixicore.torch as qt
import safetensors
import schemes
import torch
from support import DEVICE, Case

FIRST_VERSION = Path(__file__).parent / "version1.safetensors"


def types_of(report):
    return {tensor["name"]: tensor["type"] for tensor in report["tensors"]}


class QuantizeCase(Case):
    def quantize(self, source, format, *options, out="out.safetensors"):
        report = self.quixi("quantize", source, out, "--format", format, "--device", DEVICE, *options)
        self.assertEqual(report["bytes"], (self.folder / out).stat().st_size)
        return report, qc.Checkpoint(self.folder / out, "torch")


class Safetensors(QuantizeCase):
    def test_every_format_is_stored_whole(self):
        dense = {
            "a.weight": torch.randn(130, 256).bfloat16() / 50,
            "experts.weight": torch.randn(2, 3, 256) / 50,
        }
        source = self.save(
            dense | {"a.bias": torch.randn(3), "steps": torch.tensor(7), "none": torch.ones(0, 32)}
        )
        for format in qc.formats():
            with self.subTest(format):
                report, out = self.quantize(source, format)
                errors = {tensor["name"]: tensor["error"] for tensor in report["tensors"]}
                for name, values in dense.items():
                    decoded = out[name].dequantize()
                    self.assert_same(decoded, qc.quantize(values, format).dequantize())
                    self.assertAlmostEqual(
                        errors[name], float((decoded - values).norm() / values.float().norm()), 4
                    )
                with safetensors.safe_open(self.folder / "out.safetensors", "pt") as file:
                    self.assertEqual((file.get_tensor("steps"), file.metadata()["format"]), (7, "pt"))
                    self.assert_same(file.get_tensor("a.weight"), out["a.weight"].data)

    def test_rules_fallbacks_and_what_is_kept(self):
        widths = {
            "up": 256,
            "down": 256,
            "odd": 576,
            "odder": 100,
            "mlp.gate": 256,
            "wpe": 256,
            "head": 256,
            "half": 256,
        }
        source = self.save({f"0.{name}.weight": torch.randn(4, width) for name, width in widths.items()})
        rules = ["--tensor", "*.down.*=Q6_K", "--tensor", "*.head.*=keep", "--tensor", "*.h[ae]*=f16"]
        report, _ = self.quantize(source, "q4_K", *rules)
        expected = ["q4_K", "q6_K", "q5_0", "F32", "F32", "F32", "F32", "F16"]
        self.assertEqual([types_of(report)[f"0.{name}.weight"] for name in widths], expected)
        self.assertAlmostEqual(report["fallback_share"], 676 / sum(widths.values()))
        for format, options, fallback in (
            ("q6_K", [], "q8_0"),
            ("iq2_xs", [], "iq4_nl"),
            ("q4_K", ["--fallback", "bf16"], "BF16"),
        ):
            self.assertEqual(types_of(self.quantize(source, format, *options)[0])["0.odd.weight"], fallback)
        table = self.run_quixi("quantize", source, "out.safetensors", "--format", "q4_K").stdout
        self.assertRegex(
            table, r"0.odd.weight +1 +\[4, 576\] +F32 +q5_0 +1.6 kB +5.50 +\d.\d\d% +q4_K does not fit"
        )

    def test_a_table_that_is_the_head_too_gets_eight_bits_or_more(self):
        table = {"model.embed_tokens.weight": torch.randn(4, 256)}
        for tensors, options, expected in (
            (table, ["q4_0"], "q8_0"),
            (table, ["mxfp8"], "mxfp8"),
            (table, ["q4_0", "--tensor", "*=q4_0"], "q4_0"),
            (table | {"lm_head.weight": torch.randn(4, 256)}, ["q4_0"], "q4_0"),
        ):
            report, _ = self.quantize(self.save(tensors), *options)
            self.assertEqual(types_of(report)["model.embed_tokens.weight"], expected)
            self.assertEqual(len(report["notes"]), expected == "q8_0")

    def test_a_column_with_an_outlier_is_favoured(self):
        model = torch.nn.Sequential(torch.nn.Linear(256, 512, bias=False)).requires_grad_(False)
        dense = model[0].weight.normal_()
        dense[5, 77] = -30
        source = self.save({"0.weight": dense})
        guessed = self.quantize(source, "q4_K")[1]["0.weight"].dequantize()
        plain = self.quantize(source, "q4_K", "--no-guess", out="plain.safetensors")[1][
            "0.weight"
        ].dequantize()
        self.assert_same(plain, qc.quantize(dense, "q4_K").dequantize())
        self.assertLess((guessed - dense)[:, 77].norm(), 0.4 * (plain - dense)[:, 77].norm())
        self.assertLess((guessed - dense).norm(), 1.03 * (plain - dense).norm())
        for importance, expected in ((None, guessed), ({}, plain)):
            packed = qt.quantize_model(copy.deepcopy(model).to(DEVICE), "q4_K", importance=importance)
            self.assert_same(packed[0].weight.dequantize().cpu(), expected)

    def test_gpt2_is_packed_along_its_inputs(self):
        dense = torch.randn(64, 40)
        _, out = self.quantize(self.save({"h.0.mlp.c_fc.weight": dense}, {"model_type": "gpt2"}), "q8_0")
        self.assertEqual(
            (out.config, out.is_transposed("h.0.mlp.c_fc.weight")), ({"model_type": "gpt2"}, True)
        )
        decoded = out["h.0.mlp.c_fc.weight"].dequantize()
        self.assert_same(decoded, qc.quantize(dense.T.contiguous(), "q8_0").dequantize())
        _, back = self.quantize("out.safetensors", "f32", out="dense.safetensors")
        self.assert_same(back["h.0.mlp.c_fc.weight"], decoded.T)

    def test_imported_weights_are_requantized_in_their_own_order(self):
        tensors, settings, dense = schemes.gptq(schemes.Integers(16, 256, 64, act_order=True))
        source = self.save(
            {f"a.{name}": tensor for name, tensor in tensors.items()}, {"quantization_config": settings}
        )
        report, out = self.quantize(source, "q8_0")
        self.assertIn("quantized already", report["notes"][0])
        self.assert_same(out["a.weight"].data, qc.quantize(dense, "q8_0", prepare=False).data)

    def test_a_format_from_outside_the_tree(self):
        plugins = self.outside_format()
        dense, with_plugin = torch.randn(5, 12), {"env": os.environ | {"QUIXICORE_PLUGIN_PATH": str(plugins)}}
        for words in (
            (self.save({"w": dense}), "out.safetensors", "--format", "row8"),
            ("out.safetensors", "back.safetensors", "--format", "f32"),
        ):
            self.assertEqual(self.run_quixi("quantize", *words, **with_plugin).returncode, 0)
        self.assert_close(qc.Checkpoint(self.folder / "back.safetensors", "torch")["w"], dense, 0.01)
        with self.refused('out.safetensors: tensor "w": .*row8'):
            qc.Checkpoint(self.folder / "out.safetensors")["w"]
        # A checkpoint that is already open reads it once the plugin is added.
        script = f"""
import quixicore as qc
opened = qc.Checkpoint({str(self.folder / "out.safetensors")!r})
qc.add_plugins({str(plugins)!r})
print(opened["w"].format)
"""
        self.assertEqual(subprocess.check_output([sys.executable, "-c", script], text=True), "row8\n")

    def test_a_file_of_the_first_version_still_opens(self):
        checkpoint = qc.Checkpoint(FIRST_VERSION, "torch")
        self.assertEqual(checkpoint.config, {"model_type": "gpt2"})
        for name, format in {
            "ordered.weight": "u4_g32",
            "scaled.weight": "nvfp4",
            "h.c_fc.weight": "q8_0",
            "experts.w": "q8_0",
        }.items():
            decoded = checkpoint[name].dequantize()
            self.assertEqual(checkpoint[name].format, format)
            self.assert_same(
                decoded.mT if checkpoint.is_transposed(name) else decoded, checkpoint[f"values.{name}.copy"]
            )

    def test_wrong_metadata_is_refused(self):
        described = {"format": "q4_0", "shape": [1, 32]}
        tensors = {"w": torch.zeros(1, 18).byte(), "w.perm": torch.zeros(32).int()}
        for pattern, version, changes in (
            ("reads only version 1", "2", {}),
            ('"sparsity" is unknown', "1", {"sparsity": 1}),
            ("2 or 3 positive extents", "1", {"shape": [-1, 32]}),
            ("it has 18 bytes, but its shape takes 36", "1", {"shape": [2, 32]}),
            ("not a permutation", "1", {"perm": True}),
            ('".plane.s" is missing', "1", {"planes": ["s"]}),
        ):
            metadata = {"quixicore.version": version, "quixicore.weights.w": json.dumps(described | changes)}
            safetensors.torch.save_file(tensors, self.folder / "bad.safetensors", metadata)
            self.quixi_refuses(pattern, "import", "bad.safetensors", "out.safetensors")


class Gguf(QuantizeCase):
    def write(self, name, tensors, **options):
        writer = gguf.GGUFWriter(self.folder / name, "llama", **options)
        writer.add_uint8("a.byte", 200)
        writer.add_int16("a.short", -3)
        writer.add_float64("a.double", 0.1)
        writer.add_array("a.list", ["x", "é"])
        writer.add_file_type(0)
        for key, tensor in tensors.items():
            writer.add_tensor(key, tensor.numpy().copy())
        models.finish(writer)

    def test_metadata_and_tensors_survive_splits_and_byte_orders(self):
        tensors = {
            "a.weight": torch.randn(5, 64),
            "a_norm.weight": torch.randn(7),
            "ffn_up_exps.weight": torch.randn(2, 3, 32).half(),
        }
        self.write("plain.gguf", tensors)
        self.write("big.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
        self.write("split.gguf", tensors, split_max_tensors=1)
        outputs = set()
        for source in ("plain.gguf", "big.gguf", "split-00002-of-00003.gguf"):
            self.quantize(source, "q4_0", out="out.gguf")
            outputs.add((self.folder / "out.gguf").read_bytes())
        self.assertEqual(len(outputs), 1)
        before, after = (gguf.GGUFReader(self.folder / name) for name in ("plain.gguf", "out.gguf"))
        for key in ("a.byte", "a.short", "a.double", "a.list"):
            self.assertEqual(
                *((each.fields[key].types, each.fields[key].contents()) for each in (before, after))
            )
        self.assertEqual(
            [after.fields[f"general.{key}"].contents() for key in ("file_type", "quantization_version")],
            [2, 2],
        )
        for tensor in after.tensors:
            values = tensors[tensor.name].float().numpy()
            np.testing.assert_array_equal(
                tensor.data,
                values if values.ndim == 1 else gguf.quantize(values, gguf.GGMLQuantizationType.Q4_0),
            )

    def test_every_kind_of_importance_matrix(self):
        dense, columns = torch.randn(2, 8, 256), torch.rand(2, 256) ** 4
        columns[0, 0], columns[1] = 1, 0  # No token reached the second expert.
        self.write("in.gguf", {"exps.weight": dense, "other.weight": dense[0]})
        self.write(
            "new.gguf",
            {"exps.weight.in_sum2": columns * 64, "exps.weight.counts": torch.tensor([[64.0], [0]])},
        )
        old = struct.pack("<ii11sii", 1, 11, b"exps.weight", 8, 512) + (columns * 8).numpy().tobytes()
        (self.folder / "old.dat").write_bytes(old)
        expected = [
            qc.quantize(dense[i], "q4_K", importance=each, prepare=False).data
            for i, each in enumerate((columns[0], torch.ones(256)))
        ]
        for file in ("new.gguf", "old.dat", self.save({"exps.weight": columns}) / "model.safetensors"):
            report, out = self.quantize("in.gguf", "q4_K", "--importance", file, out="out.gguf")
            self.assert_same(out["exps.weight"].data, torch.stack(expected))
            self.assertEqual(report["notes"], ["The importance matrix lacks 1 tensor."])
        words = ("quantize", "in.gguf", "x.gguf", "--format", "q4_K", "--importance")
        (self.folder / "old.dat").write_bytes(old[:-1])
        self.quixi_refuses("old.dat: .*truncated", *words, "old.dat")
        for pattern, tensors in (
            ("has 3 values", {"exps.weight": torch.ones(3)}),
            ("negative", {"exps.weight": -columns}),
            ("none of", {"x": columns}),
        ):
            self.quixi_refuses(pattern, *words, self.save(tensors) / "model.safetensors")

    def test_llama_cpps_importance_serves_transformers_names(self):
        dense, columns = torch.randn(2, 8, 256), torch.rand(3, 2, 256) ** 4
        columns[..., 0] = 1
        stored = {"blk.1.attn_q": columns[0, 0], "blk.1.ssm_out": columns[0, 0], "output": columns[0, 1]}
        stored |= {"blk.12.ffn_gate_exps": columns[1], "blk.12.ffn_down_exps": columns[2]}
        self.write("imatrix.gguf", {f"{name}.weight.in_sum2": each for name, each in stored.items()})
        wanted = {
            "model.layers.1.self_attn.q_proj.weight": columns[0, 0],
            "model.language_model.layers.1.self_attn.q_proj.weight": columns[0, 0],
            "lm_head.weight": columns[0, 1],
            "model.layers.12.mlp.experts.1.down_proj.weight": columns[2, 1],
            "model.layers.12.block_sparse_moe.experts.0.w1.weight": columns[1, 0],
            "model.layers.1.linear_attn.out_proj.weight": None,
            "model.vision_tower.encoder.layers.1.self_attn.q_proj.weight": None,
        }
        stack = "model.layers.12.mlp.experts.gate_up_proj"
        source = self.save({name: dense[0].clone() for name in wanted} | {stack: dense}) / "model.safetensors"
        _, out = self.quantize(source, "q4_K", "--importance", "imatrix.gguf", "--tensor", "*=q4_K")

        def expected(matrix, importance):
            return qc.quantize(matrix, "q4_K", importance=importance, prepare=False).data

        for name, importance in wanted.items():
            with self.subTest(name):
                self.assert_same(out[name].data, expected(dense[0], importance))
        self.assert_same(out[stack].data, torch.stack([expected(dense[i], columns[1, i]) for i in range(2)]))
        beyond = self.save({"model.layers.12.mlp.experts.2.down_proj.weight": dense[0]}) / "model.safetensors"
        words = ("quantize", beyond, "x.safetensors", "--format", "q4_K", "--importance", "imatrix.gguf")
        self.quixi_refuses("importance does not fit", *words)

    def test_requests_that_cannot_be_met(self):
        self.write("in.gguf", {"w": torch.randn(4, 128)})
        words = ("quantize", "in.gguf", "out.gguf", "--format")
        self.quixi_refuses("GGUF has no type for the format kU4", *words, "kU4")
        self.quixi_refuses('did you mean "q4_0"', *words, "q40")
        self.quixi_refuses('no matrix .* matches "typo"', *words, "q4_0", "--tensor", "typo=q8_0")
        self.quixi_refuses("PATTERN=FORMAT", *words, "q4_0", "--tensor", "w", status=2)
        self.quixi_refuses(
            "only a GGUF input",
            "quantize",
            self.save({"w": torch.ones(1, 32)}),
            "out.gguf",
            "--format",
            "q4_0",
        )
