"""A small FLUX from a GGUF file, against diffusers' own model on the values that gguf decodes."""

import copy
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import gguf
import models
import quixicore as qc
import quixicore.torch as qt
import torch
from support import DEVICE, Case, normal

if not all(map(find_spec, ("diffusers", "accelerate", "peft"))):
    raise unittest.SkipTest("diffusers, accelerate or peft is not installed")

import diffusers
from diffusers.quantizers.gguf import utils as stock

Flux = diffusers.FluxTransformer2DModel
WIDTH = 256
# Their kernels sum in different orders on a GPU.
LIMIT = 1e-5 if DEVICE == "cpu" else 2e-3


def write_flux(folder):
    """Its matrices take each of diffusers' types in turn. Returns the dense model of the same values."""
    torch.manual_seed(1)
    sizes = {"attention_head_dim": 64, "num_attention_heads": 4, "axes_dims_rope": (16, 24, 24)}
    text = {"joint_attention_dim": WIDTH, "pooled_projection_dim": WIDTH}
    dense = Flux(num_layers=1, num_single_layers=1, **sizes, **text).requires_grad_(False).eval()
    dense.save_config(folder)
    formats = {qc.describe_format(name)["gguf_type"]: name for name in qc.formats()}
    kinds = list(stock.SUPPORTED_GGUF_QUANT_TYPES)
    writer = gguf.GGUFWriter(folder / "flux.gguf", "flux")
    for name, tensor in dense.state_dict().items():
        if tensor.dim() < 2 or tensor.shape[1] % WIDTH:
            writer.add_tensor(name, tensor.numpy())
            continue
        kinds.append(kind := kinds.pop(0))
        if kind == gguf.GGMLQuantizationType.BF16:
            data = gguf.quantize(tensor.numpy(), kind)
        else:
            data = qc.quantize(tensor.numpy(), formats[kind], prepare=False).data
        writer.add_tensor(name, data, raw_dtype=kind)
        tensor.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
    models.finish(writer)
    return dense


def pipeline(model):
    others = ("scheduler", "vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2")
    return diffusers.FluxPipeline(transformer=model, **dict.fromkeys(others))


def adapter():
    layers = {"transformer_blocks.0.attn.to_q": WIDTH, "single_transformer_blocks.0.proj_mlp": 4 * WIDTH}
    return {
        f"transformer.{name}.lora_{side}.weight": torch.randn(shape) / 4
        for name, rows in layers.items()
        for side, shape in (("A", (4, WIDTH)), ("B", (rows, 4)))
    }


class Diffusers(Case):
    @classmethod
    def setUpClass(cls):
        diffusers.logging.set_verbosity_error()
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.files = Path(scratch.name)
        cls.dense = write_flux(cls.files).to(DEVICE)

    def setUp(self):
        super().setUp()
        self.inputs = {
            "hidden_states": normal(2, 16, 64),
            "encoder_hidden_states": normal(2, 8, WIDTH),
            "pooled_projections": normal(2, WIDTH),
            "timestep": torch.tensor([0.25, 0.5], device=DEVICE),
            "img_ids": torch.randint(4, (16, 3), device=DEVICE).float(),
            "txt_ids": torch.zeros(8, 3, device=DEVICE),
        }
        self.expected = self.output(self.dense)

    def load(self, dtype=torch.float32):
        config = diffusers.GGUFQuantizationConfig(compute_dtype=dtype)
        path = str(self.files / "flux.gguf")
        return Flux.from_single_file(path, config=str(self.files), quantization_config=config, dtype=dtype)

    def output(self, model, dtype=torch.float32):
        return model(**{name: each.to(dtype) for name, each in self.inputs.items()}).sample

    def assert_ours_gives(self, expected, model, limit=LIMIT):
        with mock.patch.object(stock, "dequantize_functions", {}):
            self.assert_close(self.output(model, expected.dtype), expected, limit)

    def test_every_type_that_diffusers_reads(self):
        model = qt.take_over_gguf(self.load()).to(DEVICE)
        kinds = {each.quant_type for each in model.parameters() if isinstance(each, stock.GGUFParameter)}
        self.assertEqual(kinds, set(stock.SUPPORTED_GGUF_QUANT_TYPES))
        self.assert_ours_gives(self.expected, model)

    def test_it_computes_in_the_dtype_asked_for(self):
        model = qt.take_over_gguf(self.load(torch.bfloat16)).to(DEVICE)
        self.assertEqual(self.output(model, torch.bfloat16).dtype, torch.bfloat16)
        self.assert_ours_gives(self.expected.bfloat16(), model, 1e-2)

    def test_offloading_that_is_set_up_before_or_after(self):
        def in_groups(**options):
            options |= {"onload_device": torch.device(DEVICE)}
            return lambda pipe: pipe.transformer.enable_group_offload(**options)

        leaves = {"offload_type": "leaf_level", "use_stream": DEVICE == "cuda"}
        for before in (True, False):
            ways = {
                "model": lambda pipe: pipe.enable_model_cpu_offload(device=DEVICE),
                "blocks": in_groups(num_blocks_per_group=1),
                "leaves": in_groups(**leaves),
                "disk": in_groups(**leaves, offload_to_disk_path=str(self.folder / str(before))),
            }
            for name, offload in ways.items():
                with self.subTest(name, before=before):
                    pipe = pipeline(self.load())
                    for step in (offload, qt.take_over_gguf) if before else (qt.take_over_gguf, offload):
                        step(pipe)
                    for _ in range(2):
                        self.assert_ours_gives(self.expected, pipe.transformer)

    def test_lora_that_is_loaded_before_or_after(self):
        weights, dense = adapter(), pipeline(copy.deepcopy(self.dense))
        dense.load_lora_weights(dict(weights))
        adapted = self.output(dense.transformer)
        self.assertGreater((adapted - self.expected).norm(), 0.01 * self.expected.norm())
        for before in (True, False):
            with self.subTest(before=before):
                pipe = pipeline(self.load().to(DEVICE))
                if not before:
                    qt.take_over_gguf(pipe)
                pipe.load_lora_weights(dict(weights))
                if before:
                    qt.take_over_gguf(pipe)
                self.assert_ours_gives(adapted, pipe.transformer)
                pipe.unload_lora_weights()
                self.assert_ours_gives(self.expected, pipe.transformer)

    def test_gradients_reach_the_input(self):
        x = self.inputs["hidden_states"].requires_grad_()
        ours, theirs = (
            torch.autograd.grad(self.output(model).square().sum(), x)[0]
            for model in (qt.take_over_gguf(self.load()).to(DEVICE), self.dense)
        )
        self.assert_close(ours, theirs, LIMIT)

    def test_it_compiles_whole(self):
        model = qt.take_over_gguf(self.load()).to(DEVICE)
        self.assert_ours_gives(self.expected, torch.compile(model, fullgraph=True))

    def test_a_model_without_gguf_layers_is_refused(self):
        for each in (self.dense, pipeline(self.dense), "flux.gguf"):
            with self.refused("has none of diffusers' GGUF layers"):
                qt.take_over_gguf(each)

    def test_a_type_that_no_format_reads_is_refused_and_nothing_changes(self):
        model = self.load()
        data = torch.zeros(WIDTH, 292, dtype=torch.uint8)
        model.context_embedder.weight = stock.GGUFParameter(data, quant_type=gguf.GGMLQuantizationType.Q8_K)
        with self.refused("no registered format reads the GGUF type Q8_K"):
            qt.take_over_gguf(model)
        self.assertIs(type(model.proj_out), stock.GGUFLinear)
