"""What the vLLM plugin refuses before it serves anything."""

import json
import os
from unittest import mock

import vllm_host  # noqa: F401

# isort: split
import gguf_families
import models
import schemes
import torch
import vllm
from schemes import Integers
from vllm_engine import EngineCase, engine, imported


class Refusals(EngineCase):
    def refuses(self, pattern, path, **changes):
        with self.refused(pattern), engine(path, **changes):
            pass

    def gptq(self, **settings):
        folder, _ = imported(self, "llama", lambda *shape: schemes.gptq(Integers(*shape, 128)))
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] |= settings
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def test_schemes(self):
        self.refuses("aqlm", self.gptq(quant_method="aqlm"))
        self.refuses("marlin", self.gptq(checkpoint_format="marlin"))
        self.refuses("has no quantized weights", self.folder / "dense")

    def test_settings(self):
        folder = self.gptq()
        self.refuses("does not support --load-format dummy", folder, load_format="dummy")
        self.refuses("does not support --cpu-offload-gb", folder, cpu_offload_gb=1)
        with mock.patch.dict(os.environ, VLLM_BATCH_INVARIANT="1"):
            self.refuses("does not support VLLM_BATCH_INVARIANT", folder)

    def test_the_scales_of_a_cache(self):
        def pack(*shape):
            tensors, settings, values = schemes.fp8(*shape, "tensor")
            return (
                tensors | {"k_scale": torch.tensor(0.1), "input_scale": torch.tensor(1.0)},
                settings,
                values,
            )

        folder, reference = imported(self, "llama", pack)
        self.refuses("does not apply the cache's scales, such as .*k_scale", folder, kv_cache_dtype="fp8")
        self.check(folder, reference, 0.8)

    def test_a_file_without_a_tokenizer(self):
        path, _ = self.gguf("llama", "--format", "q8_0", num_hidden_layers=1)
        self.refuses("name one with --tokenizer", path, skip_tokenizer_init=False)

    def test_a_model_that_does_not_fit(self):
        self.refuses("down_proj: it has 128 columns", self.gptq(), hf_overrides={"intermediate_size": 128})
        path = gguf_families.write(models.seeded("qwen3_5_text"), self.folder / "out.gguf")
        self.refuses("qwen3_5_text, for which vLLM has no causal model", path)

    def test_reloading(self):
        with engine(self.gptq()) as llm, self.refused("cannot load new weights"):
            llm.collective_rpc("reload_weights")

    def test_another_release(self):
        from quixicore.vllm import register

        folder, arguments = self.gptq(), vllm.EngineArgs
        with (
            mock.patch.object(arguments, "create_engine_config", lambda _: "vLLM's own"),
            mock.patch("importlib.metadata.version", lambda _: "0.27.1"),
        ):
            register.__wrapped__()
            self.assertEqual(arguments(str(folder)).create_engine_config(), "vLLM's own")
            with self.refused(r"needs vLLM 0\.26, but this is 0\.27\.1"):
                arguments(str(folder), quantization="quixi").create_engine_config()
