"""SmolLM2-135M-Instruct from one GGUF file, whose own tokenizer vLLM must use."""

import vllm_host  # noqa: F401

# isort: split
import models
import transformers
import vllm
from support import Case
from test_real_model import QUESTION, load, write_smollm
from vllm_engine import engine

CHAT = [{"role": "system", "content": "Answer."}, {"role": "user", "content": "The capital of France?"}]


class SmolLm(Case):
    def test_the_text_is_that_of_transformers(self):
        source, path = write_smollm(self.folder / "f16.gguf"), self.folder / "Q4_K_M.gguf"
        self.quixi("quantize", "f16.gguf", path, "--mix", "Q4_K_M", "--no-guess")
        sampling = vllm.SamplingParams(temperature=0, max_tokens=8)
        with engine(path, skip_tokenizer_init=False, max_model_len=32, max_num_batched_tokens=32) as llm:
            (result,) = llm.generate(QUESTION, sampling, use_tqdm=False)
            (answer,) = llm.chat(CHAT, sampling, use_tqdm=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        prompt = tokenizer(QUESTION, return_tensors="pt")
        reference = models.adopt_weights(load(source), models.decoded_tensors(path))
        expected = reference.generate(**prompt, do_sample=False, max_new_tokens=8)[0]
        self.assertEqual(
            QUESTION + result.outputs[0].text, tokenizer.decode(expected, skip_special_tokens=True)
        )
        self.assertIn("Paris", result.outputs[0].text)
        asked = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True).input_ids
        self.assertEqual(answer.prompt_token_ids, asked)
        self.assertIn("Paris", answer.outputs[0].text)
