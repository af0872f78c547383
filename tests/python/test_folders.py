"""A folder in gives a folder out, and no input is lost or spoilt."""

import json
import os
import resource

import models
import quixicore as qc
import quixicore.torch as qt
import schemes
import torch
import transformers
from every_model import quietly
from safetensors.torch import save_file
from support import Case
from tiny_models import logits_of

setUpModule = quietly
Q4 = ("--format", "q4_0", "--device", "cpu")


class FolderCase(Case):
    def source(self, kind="llama", shard="50GB", name="in", **changes):
        model = models.seeded(kind, **changes)
        model.generation_config.eos_token_id = [2, 7]
        model.save_pretrained(self.folder / name, max_shard_size=shard)
        return model, self.folder / name

    def names(self, folder):
        return sorted(
            str(path.relative_to(self.folder / folder))
            for path in (self.folder / folder).rglob("*")
            if path.is_file()
        )


class Folders(FolderCase):
    def test_all_of_the_model_comes_along(self):
        model, source = self.source("mixtral", "2MB")
        for name in (
            "tokenizer.json",
            "chat_template.jinja",
            "additional_chat_templates/tools.jinja",
            "original/consolidated.pth",
        ):
            (source / name).parent.mkdir(exist_ok=True)
            (source / name).write_text(name)
        expected = logits_of(qt.quantize_model(model, "q4_0"))
        (self.folder / "there").mkdir()
        for out in ("there", "new/within/", "Llama-3.1-q4"):
            self.assertIn("not copied: original", self.quixi("quantize", source, out, *Q4)["notes"][0])
            self.assertEqual(self.names(out), [name for name in self.names("in") if "original" not in name])
            self.assertEqual((self.folder / out / "tokenizer.json").read_text(), "tokenizer.json")
            loaded = transformers.AutoModelForCausalLM.from_pretrained(self.folder / out)
            self.assert_same(logits_of(loaded), expected)
            self.assertEqual(loaded.generation_config.eos_token_id, [2, 7])
        self.quixi("quantize", "there", "one.safetensors", *Q4)
        self.assertEqual(
            qt.load_model(self.folder / "one.safetensors").generation_config.eos_token_id, [2, 7]
        )

    def test_only_an_earlier_output_is_replaced(self):
        self.source(shard="2MB", name="sharded")
        model, source = self.source()
        self.quixi("quantize", "sharded", "out", *Q4)
        self.quixi("quantize", source, "out", *Q4)
        self.assertEqual(self.names("out"), self.names("in"))
        self.quixi_refuses("of another model", "quantize", source, "sharded", *Q4)
        (self.folder / "out/tokenizer.json").write_text("{}")
        self.quixi_refuses('"tokenizer.json" of another model', "quantize", source, "out", *Q4)
        model.lm_head.weight[0, 0] = torch.nan
        model.save_pretrained(source)
        self.quixi_refuses("NaN at row 0", "quantize", source, "new/within/", *Q4)
        self.assertFalse((self.folder / "new").exists())

    def test_a_tied_table_is_stored_once(self):
        model = models.seeded("qwen3", tie_word_embeddings=True)
        tensors = {name: each.clone() for name, each in model.state_dict().items()}
        config = model.config.to_dict()
        for tied, options, stored, format in (
            (True, (), 1, "q8_0"),
            (None, (), 1, "q8_0"),
            (True, ("--tensor", "lm_head.*=q5_0"), 1, "q5_0"),
            (False, (), 2, "q4_0"),
        ):
            config.pop("tie_word_embeddings", None)
            source = self.save(tensors, config | ({} if tied is None else {"tie_word_embeddings": tied}))
            report = self.quixi("quantize", source, "out.safetensors", *Q4, *options)
            self.assertEqual(
                [each["type"] for each in report["tensors"] if each["shape"] == [300, 256]], [format] * stored
            )
            loaded = qt.load_model(self.folder / "out.safetensors")
            self.assertEqual(loaded.lm_head.weight is loaded.model.embed_tokens.weight, stored == 1)

    def test_time_is_linear_and_a_great_many_experts_fit(self):
        parts, settings, _ = schemes.gptq(schemes.Integers(8, 32, 32))
        seconds = []
        for layers in (6, 60):
            source = self.folder / f"in{layers}"
            source.mkdir()
            (source / "config.json").write_text(json.dumps({"quantization_config": settings}))
            tensors = {
                f"mlp.experts.{expert}.down_proj.{part}": each.contiguous().clone()
                for expert in range(1000)
                for part, each in parts.items()
            }
            for layer in range(layers):
                named = {f"model.layers.{layer}.{name}": each for name, each in tensors.items()}
                save_file(named, source / f"model-{layer + 1:05}-of-{layers:05}.safetensors")
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            self.assertEqual(self.run_quixi("import", source, f"out{layers}.safetensors").returncode, 0)
            seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        self.assertEqual(len(qc.Checkpoint(self.folder / "out60.safetensors")), 60_000)
        print(f"6,000 and 60,000 GPTQ layers take {seconds[0]:.1f} and {seconds[1]:.1f} s")
        self.assertLess(seconds[1], 20 * seconds[0])


class Inputs(FolderCase):
    def test_one_shard_is_not_the_model(self):
        _, source = self.source(shard="2MB")
        first, second, *_ = sorted(source.glob("*.safetensors"))
        self.quixi_refuses("one shard of several", "quantize", first, second, *Q4)
        self.quixi_refuses("one shard of several", "import", second, "out.safetensors")
        index = source / "model.safetensors.index.json"
        index.write_text(index.read_text().replace(first.name, "start.safetensors"))
        self.quixi_refuses(
            "one shard of several", "import", first.rename(source / "start.safetensors"), "out.safetensors"
        )

    def test_no_output_spoils_the_source_folder(self):
        _, sharded = self.source(shard="2MB", name="sharded")
        _, whole = self.source()
        (whole / "tokenizer.json").write_text("{}")
        (whole / "consolidated.safetensors").write_bytes((whole / "model.safetensors").read_bytes())
        loose = self.save({"w": torch.ones(1, 32)}, name="loose")
        (loose / "model.safetensors").rename(loose / "a.safetensors")
        for source, out in (
            (sharded, sharded / "model.safetensors"),
            (sharded, sharded),
            (whole, whole / "tokenizer.json"),
            (whole / "consolidated.safetensors", whole / "model.safetensors"),
            (loose, loose / "b.safetensors"),
        ):
            self.quixi_refuses("would spoil", "quantize", source, out, *Q4)
        self.quixi("quantize", whole, whole / "model-q4.safetensors", *Q4)
        self.quixi("quantize", whole, whole / "q4", *Q4)
        self.assertTrue(torch.is_tensor(qc.Checkpoint(whole, "torch")["lm_head.weight"]))

    def test_a_folder_opens_as_in_transformers(self):
        _, folder = self.source(shard="2MB")
        last = models.seeded("llama", vocab_size=200)
        last.save_pretrained(folder)  # The index stays behind.
        save_file({"other": torch.ones(1)}, folder / "other.safetensors")
        self.assert_same(logits_of(qt.load_model(folder)), logits_of(last))
        config = folder / "config.json"
        config.write_text(
            json.dumps(json.loads(config.read_text()) | {"transformers_weights": "other.safetensors"})
        )
        self.assertEqual(list(qc.Checkpoint(folder)), ["other"])

    def test_broken_downloads_are_named(self):
        source = self.save({"w": torch.ones(1, 32)})
        (self.folder / "imatrix.gguf").write_text(
            "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"
        )
        self.quixi_refuses(
            "Git LFS pointer", "quantize", source, "out.safetensors", *Q4, "--importance", "imatrix.gguf"
        )
        (source / "config.json").symlink_to("../blobs/absent")
        self.quixi_refuses("config.json: cannot open", "quantize", source, "out.safetensors", *Q4)

    def test_a_path_need_not_be_utf8(self):
        folder = self.save({"w": torch.ones(1, 32)}).rename(self.folder / os.fsdecode(b"caf\xe9"))
        self.assertEqual(list(qc.Checkpoint(folder)), ["w"])

    def test_nan_is_never_copied(self):
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn):
            source = self.save({"norm.weight": torch.tensor([1, torch.nan, 2]).to(dtype)})
            self.quixi_refuses('"norm.weight": it holds NaN', "quantize", source, "out.safetensors", *Q4)
        tensors, settings, _ = schemes.fp8(4, 128, "tensor")
        tensors["weight"].view(torch.uint8)[2, 5] = 0x7F
        self.quixi_refuses(
            "NaN at row 2, column 5",
            "import",
            self.save(tensors, {"quantization_config": settings}),
            "out.safetensors",
        )
        self.quixi("quantize", self.save({"mask": torch.tensor([0, -torch.inf])}, {}), "out.safetensors", *Q4)

    def test_weights_of_any_size_keep_their_formats_error(self):
        """Every format with sizes from 1e-12 to 1e12. Of the ordinary ones, none may fall back."""
        dense = torch.randn(128, 256)
        sizes = [10.0**power for power in (-12, -8, -6, -5, -2, 0, 3, 5, 7, 12)]
        source = self.save({f"{index}.weight": dense * size for index, size in enumerate(sizes)})
        for format in qc.formats():
            report = self.quixi("quantize", source, "out.safetensors", "--format", format, "--device", "cpu")
            found = {sizes[int(each["name"].split(".")[0])]: each for each in report["tensors"]}
            with self.subTest(format):
                self.assertEqual({found[size]["type"] for size in (0.01, 1)}, {format})
                noise = {
                    size: each["error"] / (1 - min(each["error"], 0.999)) for size, each in found.items()
                }
                self.assertLess(max(noise.values()), 2.2 * noise[1])
                self.assertEqual(
                    bool(report["notes"]), any(each["type"] != format for each in found.values())
                )
