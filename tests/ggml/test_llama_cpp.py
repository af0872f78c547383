"""llama.cpp's own programs on our back end. It wraps their GPU, or with none their CPU."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from socket import socket

import gguf
import numpy as np
from programs import COUNTING, OUR_PROGRAMS, OURS, PLAIN, PROGRAMS, STOCK, finish, run
from support import QUIXI, ROOT

PRODUCTS = ("qgemm", "qgemm_gate_up", "moe_qgemm", "quantized_embedding")
MANY_EXPERTS = 40
INT8_TYPES = "q4_K q4_0 q4_1 iq4_xs iq4_nl mxfp4 q3_K q2_K iq3_s iq3_xxs iq2_s iq2_xs iq2_xxs iq1_m iq1_s"
ATTENTION = ("attention", "decode_attention", "mask_ranges")


def launches(done):
    return {name: int(count) for name, count in re.findall(r"quixi: launched (\w+) (\d+)", done.stderr)}


def with_scales(tensors):
    """The test models have a scale for every matrix. Real ones have that only with NVFP4 and F8_E4M3."""
    return {name: 0.5 + 3 * abs(each) if name.endswith(".scale") else each for name, each in tensors.items()}


def without_scales(tensors):
    return {name: each for name, each in tensors.items() if not name.endswith((".scale", ".input_scale"))}


def like_gemma_4(tensors):
    """Only the experts' results have scales."""
    return without_scales(tensors) | {
        name: each for name, each in with_scales(tensors).items() if "down_exps.scale" in name
    }


def with_many_experts(tensors):
    random, tensors = np.random.default_rng(1), without_scales(tensors)
    for name, values in tensors.items():
        if name.endswith(("_exps.weight", "ffn_gate_inp.weight")):
            tensors[name] = (
                random.standard_normal((MANY_EXPERTS, *values.shape[1:]), np.float32) * values.std()
            )
    return tensors


class InFolder(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)

    @classmethod
    def seeded(cls, name, mix="Q4_K_M", edit=without_scales, ffn_type=None):
        """One of llama.cpp's own test models, such as llama-dense, edited and then quantized."""
        original, dense = cls.folder / f"{name}.gguf", cls.folder / "edited.gguf"
        packed = cls.folder / f"{name}.{mix}.{edit.__name__}.{ffn_type}.gguf"
        if packed.exists():
            return packed
        run("test-llama-archs", "-s", 1, "-a", f"^{name.rsplit('-', 1)[0]}$", "-o", cls.folder)
        reader, writer = gguf.GGUFReader(original), gguf.GGUFWriter(dense, name.rsplit("-", 1)[0])
        for field in reader.fields.values():
            if not field.name.startswith(("GGUF.", "general.architecture")) and field.contents() != []:
                value = (
                    MANY_EXPERTS
                    if edit is with_many_experts and field.name.endswith(".expert_count")
                    else field.contents()
                )
                writer.add_key_value(field.name, value, field.types[0], field.types[-1])
        finish(writer, edit({tensor.name: tensor.data for tensor in reader.tensors}))
        rule = ("--tensor-type", f"ffn_(gate|up|down)(_exps)?.weight={ffn_type}") if ffn_type else ()
        run("llama-quantize", *rule, dense, packed, mix)
        return packed


class Loading(InFolder):
    def test_the_device_is_listed(self):
        self.assertIn("QUIXI0", run("llama-server", "--list-devices", env=OURS).stdout)

    def test_another_ggml_is_refused(self):
        other = OURS | {"LD_PRELOAD": str(OUR_PROGRAMS / "libother_ggml.so")}
        done = run("llama-server", "--list-devices", env=other)
        self.assertNotIn("QUIXI0", done.stdout)
        self.assertRegex(done.stderr, r"another ggml.*0123abc.*Rebuild it with scripts/llama-cpp")

    def test_a_broken_plugin_leaves_its_type_to_stock(self):
        plugins = self.folder / "plugins"
        plugins.mkdir()
        shutil.copy(OUR_PROGRAMS.parent / "lib/quixicore/q8_0.yaml", plugins)
        (plugins / "libqc_q8_0.so").write_text("not a library")
        words = ("-m", self.seeded("llama-dense", "Q8_0"), "-p", 8, "-n", 0, "-r", 1, "-dev", "QUIXI0")
        done = run("llama-bench", *words, env=OURS | {"QUIXICORE_PLUGIN_PATH": str(plugins)})
        self.assertRegex(done.stderr, r"leaving q8_0 to llama.cpp(.|\n)*QUIXI0 runs 0.0%")

    def test_the_comparison(self):
        command = [
            ROOT / "scripts/llama-cpp-compare",
            self.seeded("llama-dense"),
            "--programs",
            PROGRAMS,
            "--json",
        ]
        rows = json.loads(
            subprocess.check_output(
                [*command, "--prompts", "16", "--batches", "1,2", "--context", "8", "--steps", "4"]
            )
        )["rows"]
        self.assertEqual([row["case"] for row in rows], ["batch 1", "batch 2", "prompt 16"])
        for row in rows:
            self.assertAlmostEqual(row["ratio"], row["quixi"] / row["stock"])


class Operations(unittest.TestCase):
    def check(self, expected, *words):
        done = run("test-backend-ops", "-b", "QUIXI0", "-j", os.cpu_count(), *words, env=COUNTING)
        print(re.findall(r"\d+/\d+ tests passed", done.stdout), launches(done), file=sys.stderr)
        self.assertLessEqual(set(expected), set(launches(done)))

    @unittest.skipIf(STOCK == "CPU", "it needs a GPU")
    def test_all(self):
        """Stock's CUDA cannot skip an expert, which the program excuses only in a back end of that name."""
        self.check(PRODUCTS + ATTENTION, "-p", r"^(?!.*skip=1)|^type_a=(i?q|tq|mxfp|nvfp|f8).*skip=1")

    def test_some_products(self):
        """The CPU kernels are slow, so this takes two types and the smaller sizes."""
        last_nodes = "MUL_MAT,MUL_MAT_ID,MUL_MAT_FUSION,GET_ROWS,ADD"  # The tied table's case ends in a sum.
        self.check(PRODUCTS, "-o", last_nodes, "-p", r"^(?=.*=(q4_K|f8_e4m3)\b)(?!.*([mk]=\d{4}|n=\d{3},k))")

    def test_some_attention(self):
        self.check(
            ATTENTION,
            "-o",
            "FLASH_ATTN_EXT",
            "-p",
            r"^hsk=(64|128),.*,kv=\d{1,3},nb=[13],.*max_bias=0.*type_K=f16",
        )


class Models(InFolder):
    def logits(self, model, *devices, words=(), activations="bf16"):
        """A row for each token, and our launches."""
        named = [word for device in devices for word in ("--device", device)]
        done = run(
            OUR_PROGRAMS / "llama_logits",
            "--model",
            model,
            "--out",
            self.folder / "logits",
            *named,
            *words,
            env=COUNTING | {"GGML_QUIXI_ACTIVATIONS": activations},
        )
        return np.fromfile(self.folder / "logits", np.float32).reshape(56, -1), launches(done)

    def check(self, model, *words, devices=("QUIXI0",), expected=()):
        """Stock and we both round the activations, so each is measured against the same weights in f32.

        A rounding may send a token to another expert, so a tenth of the tokens may be far off.
        """
        exact = model.with_suffix(".f32")
        if not exact.exists():
            run("llama-quantize", "--allow-requantize", model, exact, "F32")
        truth, _ = self.logits(exact, "CPU", words=words)
        (stock, stock_launches), (ours, our_launches) = (
            self.logits(model, *each, words=words) for each in ([STOCK], devices)
        )
        stock_error, our_error = (
            np.quantile(np.linalg.norm(each - truth, axis=1) / np.linalg.norm(truth, axis=1), 0.9)
            for each in (stock, ours)
        )
        self.assertTrue(np.isfinite(ours).all())
        self.assertLessEqual(our_error, max(stock_error, 1e-2))
        self.assertEqual(stock_launches, {})
        self.assertLessEqual({"qgemm", *expected}, set(our_launches))
        return ours, our_launches

    def test_architectures(self):
        for name, expected in {
            "llama-dense": ("qgemm_multi", "qgemm_gate_up"),
            "phi3-dense": ("qgemm_glu",),
            "qwen3moe-moe": ("qgemm_multi", "moe_experts", "rope_kv_insert"),
            "qwen3vl-dense": ("rope_kv_insert",),
            "qwen35-dense": ("qgemm_multi", "qgemm_gate_up"),
            "qwen35moe-moe": ("qgemm_multi", "qgemm_gate_up", "moe_layer"),
            "gemma3-dense": ("qgemm_multi", "qgemm_gate_up"),
            "gemma4-dense": ("qgemm_multi", "qgemm_gate_up"),
            "gpt-oss-moe": ("moe_experts", "rope_kv_insert"),
            "deepseek2-moe": ("qgemm_gate_up", "moe_layer"),
            "llama4-moe": ("moe_qgemm",),
        }.items():
            with self.subTest(name):
                self.check(self.seeded(name), expected=expected)

    def test_merged_experts_with_scales(self):
        self.check(self.seeded("qwen35moe-moe", edit=like_gemma_4), expected=["moe_layer"])

    def test_scales_after_the_products(self):
        for ffn_type in ("nvfp4", "f8_e4m3", "q8_0"):
            for name, fused, unfused in (
                ("llama-dense", "qgemm_gate_up", "qgemm_multi"),
                ("qwen3moe-moe", "moe_experts", "moe_qgemm"),
            ):
                with self.subTest(name, ffn_type=ffn_type):
                    model = self.seeded(name, edit=with_scales, ffn_type=ffn_type)
                    self.check(model, expected=[unfused if ffn_type == "q8_0" else fused])

    def test_a_layer_decodes_in_five_calls(self):
        _, counts = self.check(self.seeded("llama-dense"))
        per_graph = {"qgemm_multi": 2, "qgemm_gate_up": 2, "qgemm": 2 * 2 + 1, "mask_ranges": 1}
        per_graph["rms_norm"] = 1  # The last one's result is an output of the graph.
        # A GPU replays without us.
        graphs = counts["qgemm_multi"] // 2
        # The first layer finds the mask's ranges between its RoPE and its attention.
        joined, prompts = counts.pop("rope_decode_attention"), counts.pop("attention")
        self.assertEqual(counts.pop("decode_attention"), joined)
        self.assertEqual(counts.pop("rope_kv_insert"), prompts + joined)
        self.assertEqual(prompts + 2 * joined, 2 * graphs)
        self.assertEqual(counts, {name: graphs * count for name, count in per_graph.items()})

    def test_int8_when_it_is_asked_for(self):
        model = self.seeded("llama-dense")
        usual, rounded = (self.logits(model, "QUIXI0", activations=each)[0] for each in ("bf16", "int8"))
        self.assertTrue(1e-3 < np.linalg.norm(rounded - usual) / np.linalg.norm(usual) < 5e-2)
        with self.assertRaisesRegex(AssertionError, "must be auto, bf16 or int8"):
            self.logits(model, "QUIXI0", activations="fp8")

    def test_int8_by_default_only_for_coarse_types(self):
        for ffn_type, is_coarse in (("q3_K", True), ("q4_K", True), ("q6_K", False)):
            model = self.seeded("llama-dense", "Q8_0", ffn_type=ffn_type)
            usual, chosen = (self.logits(model, "QUIXI0", activations=each)[0] for each in ("bf16", "auto"))
            self.assertEqual(not np.array_equal(usual, chosen), is_coarse)

    def test_sequences_in_one_cache(self):
        self.check(self.seeded("llama-dense"), "--unified", expected=["rope_decode_attention"])

    def test_a_router_for_a_few_tokens(self):
        self.check(self.seeded("qwen3moe-moe"), "--micro-batch", 8, expected=["rms_norm_linear"])
        model = self.seeded("qwen3moe-moe", edit=with_many_experts)
        self.check(model, "--micro-batch", 16, expected=["dense_gemm", "rms_norm_linear"])

    def test_partial_offload(self):
        self.check(self.seeded("llama-dense"), "--layers", 2)

    def test_experts_on_the_cpu(self):
        _, counts = self.check(self.seeded("qwen3moe-moe"), "--cpu-experts")
        self.assertNotIn("moe_experts", counts)

    def test_layer_split(self):
        model = self.seeded("llama-dense")
        np.testing.assert_allclose(
            self.check(model, devices=("QUIXI0", "QUIXI1"))[0], self.check(model)[0], atol=1e-5
        )

    def test_a_state_outlives_its_model(self):
        model = self.seeded("qwen35-dense")
        np.testing.assert_array_equal(
            self.logits(model, "QUIXI0", words=["--reload"])[0], self.logits(model, "QUIXI0")[0]
        )

    def test_a_model_is_saved_as_it_was_loaded(self):
        model, saved = self.seeded("qwen3moe-moe"), self.folder / "saved.gguf"
        np.testing.assert_array_equal(
            self.logits(model, "QUIXI0", words=["--save", saved])[0], self.logits(model, "QUIXI0")[0]
        )
        before, after = (
            {each.name: each.data.tobytes() for each in gguf.GGUFReader(path).tensors}
            for path in (model, saved)
        )
        self.assertTrue(before == after)

    def test_lora(self):
        for name in ("llama-dense", "qwen3moe-moe"):
            model, adapter, random = self.seeded(name), self.folder / "lora.gguf", np.random.default_rng(1)
            writer = gguf.GGUFWriter(adapter, name.split("-")[0])
            writer.add_type(gguf.GGUFType.ADAPTER)
            writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
            halves = {}
            for tensor in gguf.GGUFReader(model).tensors:
                if re.search(r"(attn_q|attn_v|ffn_gate|ffn_down)(_exps)?\.weight", tensor.name):
                    cols, rows, *experts = map(int, tensor.shape)
                    for half, shape in (("a", (*experts, 8, cols)), ("b", (*experts, rows, 8))):
                        halves[f"{tensor.name}.lora_{half}"] = random.standard_normal(shape, np.float32) / 6
            finish(writer, halves)
            adapted, _ = self.check(model, "--lora", adapter)
            plain, _ = self.logits(model, "QUIXI0")
            self.assertGreater(np.linalg.norm(adapted - plain), 0.05 * np.linalg.norm(plain))


class Server(InFolder):
    def request(self, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
        return json.load(connection.getresponse())

    def is_ready(self):
        try:
            return self.request("/health").get("status") == "ok"
        except ConnectionError:
            return False

    def test_parallel_requests_with_no_flag(self):
        with socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        log = self.folder / "log"
        words = (
            "-m",
            self.seeded("llama-dense"),
            "--host",
            "127.0.0.1",
            "--port",
            self.port,
            "-np",
            3,
            "-c",
            768,
        )
        with log.open("w") as errors:
            server = subprocess.Popen([PROGRAMS / "llama-server", *map(str, words)], env=OURS, stderr=errors)
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        while not self.is_ready():
            self.assertIsNone(server.poll(), log.read_text())
            time.sleep(0.2)

        def complete(first):
            body = {
                "prompt": [first, 9, 4],
                "n_predict": 8,
                "temperature": 0,
                "ignore_eos": True,
                "return_tokens": True,
                "cache_prompt": False,
            }
            return self.request("/completion", body)["tokens"]

        alone = [complete(first) for first in (5, 6, 7)]
        self.assertEqual([len(tokens) for tokens in alone], [8] * 3)
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(complete, (5, 6, 7)))
        # A near tie may fall otherwise in another batch, and then all that follows it.
        self.assertEqual([tokens[:2] for tokens in together], [tokens[:2] for tokens in alone])
        shares = re.findall(r"QUIXI0 runs ([\d.]+)% of its", log.read_text())
        self.assertEqual(len(shares), 1, log.read_text())
        self.assertGreater(float(shares[0]), 90)


@unittest.skipUnless(
    STOCK != "CPU" or os.environ.get("QUIXICORE_TEST_SLOW"), "it needs a GPU, or QUIXICORE_TEST_SLOW=1"
)
class Perplexity(InFolder):
    @classmethod
    def setUpClass(cls):
        from test_real_model import write_smollm

        super().setUpClass()
        cls.dense = cls.folder / "f16.gguf"
        write_smollm(cls.dense)
        cls.text = ("-f", ROOT / "docs/checkpoints.md", "-c", 256, "--chunks", 8)
        cls.text += ("--kl-divergence-base", cls.folder / "base")
        run("llama-perplexity", "-m", cls.dense, *cls.text)

    def check_each(self, names, quantize):
        """A micro-batch of 2048 takes int8 wherever that is the default."""

        def divergences(name):
            packed = self.folder / f"{name}.gguf"
            quantize(name, packed)
            words = ("-m", packed, *self.text, "-ub", 2048, "--kl-divergence")
            stock, ours = (run("llama-perplexity", *words, env=env) for env in (PLAIN, OURS))
            self.assertIn("QUIXI0 runs", ours.stderr)
            packed.unlink()
            return [
                float(re.search(r"Mean +KLD: +([\d.]+)", each.stdout + each.stderr)[1])
                for each in (stock, ours)
            ]

        with ThreadPoolExecutor(max(os.cpu_count() // 3, 1)) as pool:
            for name, (stock, ours) in zip(names, pool.map(divergences, names), strict=True):
                print(f"{name}: KL is {ours}, and {stock} with stock", file=sys.stderr)
                with self.subTest(name):
                    self.assertLessEqual(ours, 1.03 * stock)

    def test_smollm_is_as_near_its_f16_as_with_stock(self):
        self.check_each(
            ["Q4_K_M", "IQ4_XS", "Q8_0"], lambda mix, to: run("llama-quantize", self.dense, to, mix)
        )

    def test_so_is_each_type_that_takes_int8(self):
        """Every other matrix stays in f16."""
        rest = ("--fallback", "keep", "--tensor", "*embd*=keep")
        self.check_each(
            INT8_TYPES.split(),
            lambda name, to: subprocess.check_output(
                [QUIXI, "quantize", self.dense, to, "--format", name, *rest]
            ),
        )
