"""Each of vLLM's layer classes on packed weights, against the same class on the decoded ones.

Both are loaded and sharded by vLLM's own code. `TwoProcesses` runs them again with tensor parallelism.
"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from types import SimpleNamespace

import vllm_host  # noqa: F401

# isort: split
import quixicore as qc
import quixicore.torch as qt
import torch
from quixicore.torch._transformers.saving import _File
from quixicore.vllm._config import QuixiConfig
from quixicore.vllm._loader import load_weights
from safetensors.torch import save_file
from support import DEVICE, Case, normal
from torch import nn
from vllm import distributed
from vllm.config import ParallelConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.fused_moe import FusedMoE
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead, VocabParallelEmbedding
from vllm.model_executor.model_loader.utils import process_weights_after_loading
from vllm.model_executor.models.utils import AutoWeightsLoader, WeightsMapper
from vllm.utils.torch_utils import set_default_torch_dtype

PROCESSES, RANK = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
DTYPE = torch.float32 if DEVICE == "cpu" else torch.float16
SHARDS = {f"{shard}.": ("layer.", shard) for shard in "qkv"} | {"gate.": ("layer.", 0), "up.": ("layer.", 1)}


def packed(format, *shape, perm=None):
    weights = qc.quantize(torch.randn(shape) / shape[-1] ** 0.5, format, prepare=False)
    return qc.Weights(format, shape, weights.data, weights.planes, None if perm is None else perm.int())


class Model(nn.Module):
    def __init__(self, **layers):
        super().__init__()
        self._modules.update(layers)

    def load_weights(self, tensors):
        return AutoWeightsLoader(self).load_weights(tensors, mapper=WeightsMapper(orig_to_new_stacked=SHARDS))


def setUpModule():
    with set_current_vllm_config(VllmConfig()):
        place = os.environ.get("QUIXICORE_TEST_STORE") or f"file://{tempfile.mkdtemp()}/store"
        distributed.init_distributed_environment(
            PROCESSES, RANK, place, 0, "gloo" if DEVICE == "cpu" else "nccl"
        )
        distributed.initialize_model_parallel(PROCESSES)


def tearDownModule():
    if PROCESSES == 1:
        distributed.cleanup_dist_env_and_memory()


class LayerCase(Case):
    expert_parallel = False

    def loaded(self, make, tensors, is_packed=True):
        """`make` takes a quantization config, and gives the layers by name."""
        parallel = ParallelConfig(
            tensor_parallel_size=PROCESSES,
            enable_expert_parallel=self.expert_parallel,
            distributed_executor_backend="external_launcher" if PROCESSES > 1 else "uni",
        )
        self.config, file = VllmConfig(parallel_config=parallel), _File()
        self.enterContext(set_current_vllm_config(self.config))
        self.enterContext(torch.no_grad())
        settings = SimpleNamespace(
            model_weights=str(self.folder / "in.safetensors"),
            model="",
            revision=None,
            dtype=DTYPE,
            quantization=None,
        )
        with set_default_torch_dtype(DTYPE), torch.device(DEVICE):
            model = Model(**make(QuixiConfig() if is_packed else None))
        for name, value in tensors.items():
            if isinstance(value, qc.Weights) and is_packed:
                file.add(name, value)
            else:
                file.tensors[name] = value.dequantize() if isinstance(value, qc.Weights) else value.clone()
        if is_packed:
            del file.metadata["tensor_names"]
            save_file(file.tensors, settings.model_weights, file.metadata)
            load_weights(model, settings, self.config)
        else:
            model.load_weights(file.tensors.items())
        process_weights_after_loading(model, settings, torch.device(DEVICE))
        return model


class Linear(LayerCase):
    def check(self, make, tensors, parts):
        """parts: the formats of the matrices that the layer must come to hold."""
        ours, theirs = (
            self.loaded(
                lambda config: {"layer": make(quant_config=config, return_bias=False)}, tensors, each
            ).layer
            for each in (True, False)
        )
        self.assertEqual([part.format for part in getattr(ours.weight, "parts", [])], parts)
        for shape in ((1,), (5,), (2, 40)):
            x = normal(*shape, getattr(ours, "input_size_per_partition", ours.input_size), dtype=DTYPE)
            self.assert_close(ours(x), theirs(x))
        return ours

    def qkv(self, kv_heads=2, bias=True):
        return lambda **named: linear.QKVParallelLinear(256, 64, 4, kv_heads, bias, **named)

    def qkv_tensors(self, formats, kv_heads=2, perms=(None,) * 3):
        rows = (256, 64 * kv_heads, 64 * kv_heads)
        tensors = {}
        for name, format, count, perm in zip("qkv", formats, rows, perms, strict=True):
            weights = packed(format, count, 256, perm=perm) if format else torch.randn(count, 256) / 16
            tensors |= {f"{name}.weight": weights, f"{name}.bias": torch.randn(count)}
        return tensors

    def test_plain_layers(self):
        for format in ("q4_K", "nvfp4", "fp8_raw"):
            tensors = {"layer.weight": packed(format, 256, 512), "layer.bias": torch.randn(256)}
            for kind in (linear.ReplicatedLinear, linear.ColumnParallelLinear, linear.RowParallelLinear):
                with self.subTest(format, kind=kind.__name__):
                    self.check(lambda kind=kind, **named: kind(512, 256, **named), tensors, [format])

    def test_shards_of_one_format_are_joined(self):
        self.check(self.qkv(), self.qkv_tensors(["q4_K"] * 3), ["q4_K"])
        self.check(self.qkv(), self.qkv_tensors(["q4_K", "q4_K", "q6_K"]), ["q4_K", "q6_K"])

    def test_a_key_head_that_processes_share(self):
        self.check(self.qkv(1), self.qkv_tensors(["q4_0", "q8_0", "q4_0"], 1), ["q4_0", "q8_0", "q4_0"])

    def test_shards_that_differ_in_scale_or_act_order_stay_apart(self):
        tensors = {"gate.weight": packed("nvfp4", 96, 256), "up.weight": packed("nvfp4", 96, 256)}
        merged = lambda **named: linear.MergedColumnParallelLinear(256, [96, 96], False, **named)  # noqa: E731
        self.check(merged, tensors, ["nvfp4"] * 2)
        one, other = torch.randperm(256), torch.randperm(256)
        self.check(self.qkv(), self.qkv_tensors(["kU4"] * 3, perms=(one, one, other)), ["kU4"] * 2)

    def test_a_dense_shard_makes_its_layer_dense(self):
        self.check(self.qkv(), self.qkv_tensors(["q4_K", "", "q4_K"]), [])

    def test_shards_that_the_file_has_fused(self):
        self.check(self.qkv(bias=False), {"layer.weight": packed("q4_K", 512, 256)}, ["q4_K"])

    def test_a_cut_within_a_block(self):
        make = lambda **named: linear.RowParallelLinear(768, 40, False, **named)  # noqa: E731
        weights = packed("q4_K", 40, 768)
        layer = self.check(make, {"layer.weight": weights}, ["q4_K"])
        self.assert_same(layer.weight.dequantize(), weights.dequantize().chunk(PROCESSES, 1)[RANK])
        self.check(make, {"layer.weight": packed("q4_K", 40, 768, perm=torch.randperm(768))}, ["q4_K"])

    def test_what_the_checkpoint_lacks(self):
        for name, pattern in (
            ("k.weight", "layer: .* lacks .* weights"),
            ("v.bias", "layer: .* lacks .* bias"),
        ):
            tensors = self.qkv_tensors(["q4_0"] * 3)
            del tensors[name]
            with self.refused(pattern):
                self.loaded(lambda config: {"layer": self.qkv()(quant_config=config)}, tensors)

    def test_a_loader_that_computes_gets_the_values(self):
        def halving(**named):
            layer = linear.ReplicatedLinear(256, 64, False, **named)
            layer.weight.weight_loader = lambda parameter, values: parameter.data.copy_(values.div_(2))
            return layer

        self.check(halving, {"layer.weight": packed("q4_K", 64, 256)}, [])

    def test_a_loader_that_reorders_rows_does_not(self):
        def reordering(**named):
            layer = linear.ReplicatedLinear(256, 64, False, **named)
            layer.weight.weight_loader = lambda parameter, values: parameter.data.copy_(
                values.view(2, 16, 2, 256).transpose(1, 2).reshape(64, 256)
            )
            return layer

        self.check(reordering, {"layer.weight": packed("q4_K", 64, 256)}, ["q4_K"])


class Tables(LayerCase):
    def test_a_tied_head_shares_the_table(self):
        for head_is_told in (True, False):

            def make(config, head_is_told=head_is_told):
                table = VocabParallelEmbedding(301, 256, quant_config=config)
                head = ParallelLMHead(301, 256, quant_config=config if head_is_told else None)
                return {"table": table, "head": head.tie_weights(table)}

            tensors = {"table.weight": packed("q6_K", 301, 256)}
            ours, theirs = self.loaded(make, tensors), self.loaded(make, tensors, False)
            self.assertIs(ours.head.weight, ours.table.weight)
            self.assertEqual(qt.format_shares(ours), {"q6_K": 1})
            ids, x = torch.tensor([0, 159, 160, 300], device=DEVICE), normal(3, 256, dtype=DTYPE)
            self.assert_close(ours.table(ids), theirs.table(ids))
            logits = LogitsProcessor(301)
            logits.use_all_gather = True
            self.assert_close(logits(ours.head, x), logits(theirs.head, x))


class Experts(LayerCase):
    def layer(self, tensors, inner=128, top_k=3, **settings):
        def make(config):
            sizes = {"num_experts": 4, "top_k": top_k, "hidden_size": 256, "intermediate_size": inner}
            return {"experts": FusedMoE(**sizes, quant_config=config, prefix="experts", **settings)}

        return self.loaded(make, tensors).experts

    def tensors(self, formats=("q4_K", "q4_K", "q8_0"), inner=128, perm=None):
        shapes = {"gate_proj": (inner, 256), "up_proj": (inner, 256), "down_proj": (256, inner)}
        return {
            f"experts.{expert}.{name}.weight": packed(format, *shape, perm=perm)
            for expert in range(4)
            for (name, shape), format in zip(shapes.items(), formats, strict=True)
        }

    def check(self, activate, top_k=3, **settings):
        """vLLM has no dense experts on the CPU for all these, so the reference is their definition."""
        tensors = self.tensors()
        layer = self.layer(tensors, top_k=top_k, **settings)
        x, logits = 4 * normal(9, 256, dtype=DTYPE), normal(9, 4)
        best = logits.topk(top_k)
        shares = torch.zeros_like(logits).scatter(1, best.indices, best.values.softmax(1))
        expected = 0
        for expert, share in enumerate(shares.T[..., None]):
            gate, up, down = (
                tensors[f"experts.{expert}.{name}_proj.weight"].dequantize().to(DEVICE).T
                for name in ("gate", "up", "down")
            )
            expected += share * (activate(x.float() @ gate, x.float() @ up) @ down)
        with set_forward_context(None, self.config):
            self.assert_close(layer(x, logits), expected)

    def test_activations(self):
        silu, gelu = nn.functional.silu, nn.functional.gelu
        self.check(lambda gate, up: silu(gate) * up)
        self.check(lambda gate, up: gelu(gate) * up, activation="gelu")
        self.check(lambda gate, up: gelu(gate, approximate="tanh") * up, activation="gelu_tanh")
        self.check(lambda gate, up: silu(gate.clamp(max=2)) * up.clamp(-2, 2), swiglu_limit=2.0)

    def test_each_process_may_have_whole_experts(self):
        self.expert_parallel = True
        self.check(lambda gate, up: nn.functional.silu(gate) * up)

    def test_refusals(self):
        with self.refused("experts.*: experts with the activation swiglustep"):
            self.layer(self.tensors(), activation="swiglustep")
        with self.refused("in one format, but are in q4_K and q6_K"):
            self.layer(self.tensors(("q4_K", "q6_K", "q8_0")))
        with self.refused("experts with act-order"):
            self.layer(self.tensors(inner=256, perm=torch.randperm(256)), 256)
        with self.refused("lacks some or all of its weights"):
            self.layer(dict(list(self.tensors().items())[1:]))
        if PROCESSES > 1:
            with self.refused("within a block of 256; --enable-expert-parallel"):
                self.layer(self.tensors(["q4_K"] * 3, 256), 256)


@unittest.skipIf(DEVICE != "cpu", "it would take two GPUs")
class TwoProcesses(Case):
    def test_the_layers_and_the_engine(self):
        names = [
            *(f"test_vllm_layers.{kind}" for kind in ("Linear", "Tables", "Experts")),
            "test_vllm_engine.Sharded",
        ]
        command = [sys.executable, Path(__file__).with_name("run.py"), "cpu", *names]
        shared = os.environ | {"WORLD_SIZE": "2", "QUIXICORE_TEST_STORE": f"file://{self.folder}/store"}
        ranks = [
            self.enterContext(subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}))
            for rank in "01"
        ]
        for each in ranks:
            self.addCleanup(each.kill)
        self.assertEqual([each.wait(600) for each in ranks], [0, 0])
