"""Every key and tensor of a GGUF model is applied or refused, by `quixi generate` and `load_model` alike."""

import gguf
import gguf_families
import models
import numpy as np
import quixicore as qc
import quixicore.torch as qt
import torch
import transformers
from every_model import quietly
from support import DEVICE, divergence
from test_generate import GenerateCase
from test_loading import LLAMA3, YARN

setUpModule = quietly
MOST_DIVERGENCE = 1e-8 if DEVICE == "cpu" else 1e-3


def adding(keys=(), tensors=()):
    def edit(writer):
        for key, value in dict(keys).items():
            key = f"{writer.arch}{key}" if key.startswith(".") else key
            kinds = {
                int: writer.add_uint32,
                float: writer.add_float32,
                bool: writer.add_bool,
                str: writer.add_string,
            }
            kinds.get(type(value), writer.add_array)(key, value)
        for name, values in dict(tensors).items():
            writer.add_tensor(name, values.numpy())

    return edit


def as_stored(model):
    """Rounds the weights to f16, but not RoPE's frequencies."""
    for parameter in model.parameters():
        parameter.copy_(parameter.half())
    return model


class GgufCase(GenerateCase):
    def check_loaded(self, path, reference, packed_share=-1):
        """Also once it is saved."""
        ids, options = models.clearly_routed_ids(reference, 1, 40), {"dtype": torch.float32}
        model = qt.load_model(path, device=DEVICE, **options)
        model.save_pretrained(self.folder / "saved")
        for each in (
            model,
            transformers.AutoModelForCausalLM.from_pretrained(self.folder / "saved", **options).to(DEVICE),
        ):
            self.assertGreater(1 - qt.format_shares(each)["dense"], packed_share)
            self.assertLess(divergence(reference(ids).logits, each(ids.to(DEVICE)).logits), MOST_DIVERGENCE)
        return ids[0].tolist()

    def check_both(self, path, reference):
        prompt = self.check_loaded(path, reference)
        self.check(path, reference, prompt)
        self.check_greedy(reference, prompt, self.generate(path, [prompt], "-n", 3)[0])

    def written(self, model, edit=None):
        return models.write_gguf(as_stored(model), self.folder / "model.gguf", edit)


class Families(GgufCase):
    def test_each_opens_packed(self):
        scaled = {"full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}}
        scaled["sliding_attention"] = {"rope_type": "default", "rope_theta": 1e4}
        for kind, changes, merged in (
            ("qwen3_5_text", {"tie_word_embeddings": True}, False),
            ("qwen3_5_text", {}, True),
            ("qwen3_5_moe_text", {}, False),
            ("gemma3_text", {"rope_parameters": scaled}, False),
            ("gpt2", {"max_position_embeddings": 64, "n_inner": 512, "layer_norm_epsilon": 1e-2}, False),
            (
                "gpt_oss",
                {"max_position_embeddings": 131072, "sliding_window": 8, "intermediate_size": 256},
                False,
            ),
        ):
            with self.subTest(kind, merged=merged):
                model = models.seeded(kind, **changes)
                self.check_loaded(gguf_families.write(model, self.folder / "model.gguf", merged), model, 0.97)
                self.quixi("import", "model.gguf", "model.safetensors")
                self.check_loaded(self.folder / "model.safetensors", model, 0.97)
                self.quixi_refuses(
                    "not supported; only llama.*load_model", "generate", "model.gguf", "--tokens", "1"
                )

    def test_blocks_that_only_draft_are_left_out(self):
        model, keys = models.seeded("qwen3_5_text"), {".block_count": 3, ".nextn_predict_layers": 1}
        edit = adding(keys, {"blk.2.nextn.enorm.weight": torch.ones(256)})
        self.check_loaded(gguf_families.write(model, self.folder / "model.gguf", edit=edit), model, 0.97)


class Accounting(GgufCase):
    def test_any_bias_is_applied(self):
        for kind, owners in (
            ("llama", ("q_proj", "k_proj", "v_proj")),
            ("llama", ("_proj",)),
            ("qwen2", ("lm_head",)),
        ):
            with self.subTest(kind, owners=owners):
                model = models.seeded(kind)
                for name, module in model.named_modules():
                    if name.endswith(owners):
                        module.bias = torch.nn.Parameter(torch.randn(module.out_features), False)
                self.check_both(self.written(model), model)

    def test_rope_settings(self):
        linear = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
        plain = {"rope_type": "default", "rope_theta": 1e4}
        for keys, written, meant in (
            ({".rope.scale_linear": 4.0}, plain, linear),
            ({".rope.scaling.factor": 4.0}, plain, linear),
            ({".rope.scaling.factor": 4.0, ".rope.scaling.type": "none"}, plain, plain),
            ({".rope.scaling.attn_factor": 1.2}, plain, YARN | {"factor": 1.0, "attention_factor": 1.2}),
            (
                {".rope.scaling.attn_factor": 1.2},
                YARN,
                YARN | {"attention_factor": 1.2 * (1 + 0.1 * np.log(4))},
            ),
            ({".rope.scaling.yarn_truncate": False}, YARN, YARN | {"truncate": False}),
            ({}, LLAMA3, LLAMA3),
        ):
            with self.subTest(keys, written=written["rope_type"]):
                path = self.written(models.seeded("llama", rope_parameters=dict(written)), adding(keys))
                self.check_both(path, as_stored(models.seeded("llama", rope_parameters=dict(meant))))

    def test_llama_3_keeps_its_own_kind_of_rope(self):
        rope = LLAMA3 | {"original_max_position_embeddings": 8192}
        path = self.written(models.seeded("llama", rope_parameters=dict(rope), max_position_embeddings=32768))
        self.assertEqual(qt.load_model(path).config.rope_parameters, rope)

    def test_the_second_scale_of_nvfp4(self):
        model, NVFP4 = models.seeded("qwen3", intermediate_size=320), gguf.GGMLQuantizationType.NVFP4

        def edit(writer):
            for name, view, _ in models.gguf_views(model):
                if "ffn_" in name and view.dim() == 2:
                    weights = qc.quantize(view, "nvfp4_gguf", prepare=False)
                    scale = weights.planes["tensor_scale"]
                    view.copy_(torch.from_numpy(gguf.dequantize(weights.data.numpy(), NVFP4)) * scale)
                    del writer.tensors[0][name]
                    writer.add_tensor(name, weights.data.numpy(), raw_dtype=NVFP4)
                    adding(
                        tensors={name.replace("weight", kind): scale for kind in ("scale", "input_scale")}
                    )(writer)

        self.check_both(self.written(model, edit), model)
        for out in ("copy.gguf", "copy.safetensors"):
            self.quixi("import", "model.gguf", out)
            self.check_both(self.folder / out, model)
        self.quixi("quantize", "model.gguf", "wide.gguf", "--format", "f32")
        self.check_both(self.folder / "wide.gguf", model)

    def test_bare_fp8_with_its_scale(self):
        model = models.seeded("qwen3")
        F8_E4M3 = 43  # Newer than the gguf package.

        def edit(writer):
            for name, view, _ in models.gguf_views(model):
                if "ffn_" in name and view.dim() == 2:
                    scale = view.abs().max().reshape(1) / 448
                    codes = (view / scale).to(torch.float8_e4m3fn)
                    view.copy_(codes.float() * scale)
                    del writer.tensors[0][name]
                    writer.add_tensor(name, codes.view(torch.int8).numpy(), raw_dtype=F8_E4M3)
                    adding(tensors={name.replace("weight", "scale"): scale})(writer)

        self.check_both(self.written(model, edit), model)
        self.quixi("import", "model.gguf", "copy.gguf")
        self.check_both(self.folder / "copy.gguf", model)

    def test_what_is_unknown_is_refused_by_name(self):
        for pattern, edit in (
            (r"llama.attention.causal \(false\) is not supported", adding({".attention.causal": False})),
            (r"llama.logit_scale \(0.5\)", adding({".logit_scale": 0.5})),
            ('"prism.hadamard.version" is not supported', adding({"prism.hadamard.version": 1})),
            ("head_count must be one number", adding({".attention.head_count": [4, 2]})),
            ("value_length", adding({".attention.value_length": 32})),
            (
                'no use for the tensor "blk.0.attn_q_norm.weight"',
                adding(tensors={"blk.0.attn_q_norm.weight": torch.ones(64)}),
            ),
            (
                'no use for the tensor "blk.2.attn_norm.weight"',
                adding(tensors={"blk.2.attn_norm.weight": torch.ones(256)}),
            ),
            ("scales weights that are not NVFP4", adding(tensors={"blk.0.attn_q.scale": torch.ones(1)})),
            ("norm.bias", adding(tensors={"output_norm.bias": torch.ones(256)})),
        ):
            path = self.written(models.seeded("llama"), edit)
            self.quixi_refuses(pattern, "generate", path, "--tokens", "1", "--device", DEVICE)
            with self.refused(pattern):
                qt.load_model(path)

    def test_every_end_token_ends(self):
        model = models.seeded("llama")
        [free] = self.generate(self.written(model), [[5]], "-n", 8)
        unused, end = min(set(range(300)) - set(free)), free[3]
        texts = [{end: "<|im_end|>"}.get(token, str(token)) for token in range(300)]
        for keys in (
            {"tokenizer.ggml.eot_token_id": end},
            {"tokenizer.ggml.eom_token_id": end},
            {"tokenizer.ggml.tokens": texts},
        ):
            self.written(model, adding(keys | {"tokenizer.ggml.eos_token_id": unused}))
            self.quixi("import", "model.gguf", "model.safetensors")
            for name in ("model.gguf", "model.safetensors"):
                self.assertEqual(self.generate(name, [[5]], "-n", 8), [free[: free.index(end) + 1]])
                self.assertEqual(
                    qt.load_model(self.folder / name).generation_config.eos_token_id, [unused, end]
                )

    def test_what_llama_cpp_reads_as_floats_is_never_converted(self):
        floats = {
            "time_mix_first.weight": (4, 64),
            "time_mix_w2.weight": (5, 64, 32),
            "time_mix_decay_w1.weight": (64, 256),
        }
        floats |= {
            "ssm_a": (64, 32),
            "ssm_d": (64, 1),
            "ssm_norm.weight": (8, 32),
            "ssm_conv1d.weight": (64, 32),
        }
        floats |= {
            "shortconv.conv.weight": (64, 32),
            "ffn_gate_inp_shexp.weight": (1, 64),
            "ffn_up_exps.bias": (4, 64),
        }
        writer = gguf.GGUFWriter(self.folder / "model.gguf", "rwkv6")
        adding(
            tensors={
                f"blk.0.{name}": torch.randn(shape)
                for name, shape in (floats | {"time_mix_key.weight": (64, 64)}).items()
            }
        )(writer)
        models.finish(writer)
        words = ("quantize", "model.gguf", "out.gguf", "--device", DEVICE, "--format")
        for options in (["q8_0"], ["f16"], ["keep", "--tensor", "*=q4_0"]):
            changed = [
                each["name"] for each in self.quixi(*words, *options)["tensors"] if each["type"] != "F32"
            ]
            self.assertEqual(changed, ["blk.0.time_mix_key.weight"])
        self.quixi_refuses("no matrix .* matches", *words, "q8_0", "--tensor", "*.ssm_a=q8_0")
