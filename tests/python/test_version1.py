"""What releases stored, in tests/version1/stored, with the outputs that 0.1.0 computed."""

import quixicore as qc
import quixicore.torch as qt
import torch
import transformers
from every_model import quietly
from safetensors.torch import load_file
from support import ROOT, Case

setUpModule = quietly
STORED = ROOT / "tests/version1/stored"
IDS = torch.tensor([[5, 17, 9, 3]])


class Stored(Case):
    def test_saved_models(self):
        for kind in ("llama", "gpt2", "gpt_oss", "mixtral"):
            with self.subTest(kind):
                model = qt.load_model(STORED / kind)
                model.save_pretrained(self.folder / kind)
                self.quixi("import", STORED / kind, f"imported {kind}")
                again = [
                    transformers.AutoModelForCausalLM.from_pretrained(self.folder / name)
                    for name in (kind, f"imported {kind}")
                ]
                for each in (model, *again):
                    self.assertGreater(1 - qt.format_shares(each)["dense"], 0.85)
                    self.assert_close(each(IDS).logits, load_file(STORED / "outputs.safetensors")[kind])
                    self.assertEqual(
                        each.lm_head.weight is each.get_input_embeddings().weight, kind in ("llama", "gpt2")
                    )

    def test_the_same_models_as_0_2_0_saved_them(self):
        for kind in ("llama", "mixtral"):
            with self.subTest(kind):
                model = transformers.AutoModelForCausalLM.from_pretrained(STORED / "0.2.0" / kind)
                self.assertGreater(1 - qt.format_shares(model)["dense"], 0.85)
                self.assert_close(model(IDS).logits, load_file(STORED / "outputs.safetensors")[kind])

    def test_from_pretrained_does_not_take_them_for_dense(self):
        with self.refused("load_model opens"):
            transformers.AutoModelForCausalLM.from_pretrained(
                STORED / "llama", quantization_config=qt.QuixiConfig("q4_0")
            )

    def test_pickles_and_state_dicts(self):
        stored = torch.load(STORED / "modules.pt", weights_only=False)
        outputs = load_file(STORED / "outputs.safetensors")
        fresh = qt.quantize_model(
            torch.nn.Sequential(torch.nn.Embedding(24, 32), torch.nn.Linear(32, 8)), "nvfp4"
        )
        fresh.load_state_dict(stored["state"])
        for layers in (stored["layers"], fresh):
            self.assert_close(layers(IDS), outputs["layers"])
            self.assertEqual(list(layers.state_dict()), list(stored["state"]))
        self.assert_close(
            stored["experts"](fresh[0](IDS[0]), IDS.T % 2, torch.ones(4, 1)), outputs["experts"]
        )
        self.assertIsInstance(stored["layers"][1].weight.weights, qc.Weights)
