"""A GGUF file's tokenizer, beside llama.cpp's. QUIXICORE_LLAMA_CPP names the folder of its programs."""

import json
import os
import random
import subprocess
from pathlib import Path

import gguf
import models
import tokenizers
import transformers
from quixicore.torch._gguf_tokenizer import PRE_TOKENIZERS
from quixicore.torch._text import open_tokenizer
from support import ROOT, Case, llama_cpp_program

LLAMA_TOKENIZE = llama_cpp_program("llama-tokenize")
CONTROL, USER_DEFINED = ["<s>", "</s>", "<|turn|>"], ["<think>"]
WORDS = ["the", "The", "CAPS", "naïve", "日本語", "🙂", "1", "23", "4567", "'s", "'LL"]
PIECES = [*WORDS, *".,(-  \t\n", "//", "   ", "\n\n", "\r\n"]
REAL_VOCABULARIES = "llama-bpe llama-spm phi-3 qwen2 qwen35 gpt-2 mpt starcoder refact command-r"


def seeded_text(seed, pieces):
    return "".join(random.Random(seed).choices(PIECES + CONTROL[2:] + USER_DEFINED, k=pieces))


def trained(prepare, **named):
    """Its merges cross every boundary that a pre-tokenizer may draw, so that a wrong one shows."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=1500, show_progress=False, **named)
    texts = ["".join(random.Random(seed).choices(PIECES, k=6)) for seed in range(4000)]
    tokenizer.train_from_iterator(map(prepare, texts), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [" ".join(pair) for pair in model["merges"]]


def byte_level(pre):
    to_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens, merges = trained(
        lambda text: to_bytes.pre_tokenize_str(text)[0][0], initial_alphabet=to_bytes.alphabet()
    )
    # No merge makes this one, so only a tokenizer that ignores merges gives it.
    return {"model": "gpt2", "pre": pre, "tokens": [*tokens, "unmerged"], "merges": merges}


def sentencepiece():
    tokens, _ = trained(lambda text: text.replace(" ", "▁"))
    tokens = [f"<0x{byte:02X}>" for byte in range(256)] + [each for each in tokens if "🙂" not in each]
    return {"model": "llama", "tokens": tokens, "scores": [-float(rank) for rank in range(len(tokens) + 4)]}


def add_tokenizer(writer, settings, **more):
    tokens = settings["tokens"]
    kinds = [gguf.TokenType.BYTE if each.startswith("<0x") else gguf.TokenType.NORMAL for each in tokens]
    kinds += [gguf.TokenType.CONTROL] * len(CONTROL) + [gguf.TokenType.USER_DEFINED] * len(USER_DEFINED)
    writer.add_token_types(kinds)
    writer.add_bos_token_id(len(tokens))
    writer.add_eos_token_id(len(tokens) + 1)
    settings = settings | {"tokens": tokens + CONTROL + USER_DEFINED}
    for key, value in ({f"ggml.{name}": each for name, each in settings.items()} | more).items():
        if value is not None:
            writer.add_key_value(f"tokenizer.{key}", value, gguf.GGUFValueType.get_type(value))


class TokenizerCase(Case):
    def write(self, settings, **more):
        writer = gguf.GGUFWriter(path := self.folder / "vocabulary.gguf", "llama")
        add_tokenizer(writer, settings, **more)
        models.finish(writer)
        return os.fspath(path)


class BesideLlamaCpp(TokenizerCase):
    def check(self, settings):
        if not LLAMA_TOKENIZE:
            self.skipTest("llama.cpp is not installed")
        path, text = self.write(settings), f"unmerged{seeded_text(1, 3000)}."
        words = [LLAMA_TOKENIZE, "-m", path, "--stdin", "--ids", "--no-escape", "--log-disable"]
        expected = json.loads(subprocess.check_output(words, input=text.encode()))
        self.assertEqual(open_tokenizer(path)(text).input_ids, expected)

    def test_each_pre_tokenizer(self):
        settings = byte_level(None)
        for pre in PRE_TOKENIZERS:
            with self.subTest(pre):
                self.check(settings | {"pre": pre})

    def test_what_is_added_to_a_text(self):
        self.check(byte_level("llama-bpe") | {"add_bos_token": False})
        self.check(byte_level("qwen2") | {"add_bos_token": True, "add_eos_token": True})

    def test_sentencepiece(self):
        self.check(sentencepiece())
        self.check(sentencepiece() | {"add_space_prefix": False, "add_bos_token": False})

    def test_real_vocabularies(self):
        """llama.cpp's own cases, whose tokens are those of the models' makers."""
        folder = next(ROOT.glob(".cache/llama_cpp_python-*/vendor/llama.cpp/models"), None)
        if folder is None:
            self.skipTest("scripts/llama-cpp has not fetched llama.cpp's source")
        for name in REAL_VOCABULARIES.split():
            with self.subTest(name):
                path = os.fspath(folder / f"ggml-vocab-{name}.gguf")
                tokenizer = open_tokenizer(path)
                texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
                ids = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
                self.assertEqual(tokenizer(texts, add_special_tokens=False).input_ids, ids)
                self.assertEqual(tokenizer.batch_decode(ids), texts)


class Settings(TokenizerCase):
    def test_it_is_the_same_when_saved(self):
        """That is how vLLM gets it."""
        text, template = seeded_text(2, 300), "{{ messages[0].content }}<|turn|>"
        for settings in (byte_level("llama-bpe"), sentencepiece()):
            tokenizer = open_tokenizer(self.write(settings, chat_template=template))
            tokenizer.save_pretrained(self.folder / "saved")
            again = transformers.AutoTokenizer.from_pretrained(self.folder / "saved")
            ids = again(text).input_ids
            self.assertEqual(ids, tokenizer(text).input_ids)
            self.assertEqual((ids[0], again.eos_token), (again.bos_token_id, "</s>"))
            self.assertEqual(again.chat_template, template)

    def test_only_control_tokens_are_special(self):
        tokenizer = open_tokenizer(self.write(byte_level("qwen2")))
        ids = tokenizer("<|turn|><think> the").input_ids
        self.assertEqual(tokenizer.decode(ids, skip_special_tokens=True), "<think> the")

    def test_named_chat_templates(self):
        path = self.write(
            byte_level("qwen2"), **{"chat_template": "plain", "chat_template.tool_use": "tools"}
        )
        self.assertEqual(open_tokenizer(path).chat_template, {"default": "plain", "tool_use": "tools"})

    def test_what_cannot_be_applied_is_refused(self):
        for cause, changes in {
            "tokenizer.ggml.pre, 'chameleon', is not known": {"pre": "chameleon"},
            "has no tokenizer.ggml.pre": {"pre": None},
            "tokenizer.ggml.model, 'bert', is not known": {"model": "bert"},
            "has no tokenizer.ggml.merges": {"merges": None},
            "lists do not agree": {"merges": ["no such"]},
        }.items():
            with self.subTest(cause), self.refused(f"--tokenizer.*{cause}"):
                open_tokenizer(self.write(byte_level("qwen2") | changes))
