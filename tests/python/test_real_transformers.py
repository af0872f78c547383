"""Real models from the Hub, by name: packed, saved and loaded again."""

import sys

import quixicore.torch as qt
import torch
import transformers
from every_model import quietly, with_decoded_weights
from support import Case, divergence

setUpModule = quietly
TEXT = "The capital of France is Paris, and the capital of Germany is Berlin."


class RealModels(Case):
    def check(self, name, model_class, inputs_for, most_divergence):
        try:
            dense = model_class.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
            inputs = inputs_for(
                transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
            )
        except OSError as error:
            self.skipTest(f"{name} cannot be downloaded: {error}")
        model_class.from_pretrained(
            name, dtype=torch.float32, quantization_config=qt.QuixiConfig("q8_0")
        ).save_pretrained(self.folder)
        expected = with_decoded_weights(dense, self.folder, 0.02)(**inputs).logits
        with torch.no_grad():
            model = model_class.from_pretrained(self.folder)
            by_name = qt.load_model(name, model_class=model_class, quantization_config=qt.QuixiConfig("q8_0"))
            self.assert_close(logits := model(**inputs).logits, expected, 1e-4)
            self.assert_same(by_name(**inputs).logits, logits)
        found = divergence(dense(**inputs).logits, logits)
        print(f"{name}: {qt.format_shares(model)['q8_0']:.1%} packed, KL {found:.1e}", file=sys.stderr)
        self.assertLess(found, most_divergence)
        for each in (model, by_name):
            self.assertEqual(each.generation_config.eos_token_id, dense.generation_config.eos_token_id)

    def test_smollm(self):
        self.check(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            transformers.AutoModelForCausalLM,
            lambda ids: {"input_ids": ids},
            0.005,
        )

    def test_gpt2(self):
        self.check(
            "openai-community/gpt2", transformers.AutoModelForCausalLM, lambda ids: {"input_ids": ids}, 0.03
        )

    def test_flan_t5(self):
        self.check(
            "google/flan-t5-small",
            transformers.AutoModelForSeq2SeqLM,
            lambda ids: {"input_ids": ids, "labels": ids},
            0.005,
        )

    def test_whisper(self):
        def inputs_for(ids):
            return {"input_features": torch.randn(1, 80, 3000) / 4, "decoder_input_ids": ids}

        self.check("openai/whisper-tiny", transformers.AutoModelForSpeechSeq2Seq, inputs_for, 0.005)
