"""How far real models move when they are packed. Prints the tables of docs/transformers.md.

Needs this package, PyTorch and transformers. The text is sampled from the dense model, with a seed.
"""

import argparse
import copy
import ctypes
from typing import Any

import quixicore as qc
import quixicore.torch as qt
import torch
import transformers

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
FORMATS = ("q8_0", "q6_K", "q5_K", "q4_K", "iq4_xs", "nvfp4", "mxfp4", "q3_K")
COMPARED = ("q4_K", "q6_K")
PROMPT = "The best way to learn a language is"
SEQUENCE_TOKENS = 128


class Study:
    def __init__(self, name: str, sequences: int, device: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.dense = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
        self.prompt = self.tokenizer(PROMPT, return_tensors="pt").to(device)
        torch.manual_seed(1)
        drawing = {"do_sample": True, "top_k": 0, "num_return_sequences": sequences}
        self.text = self.dense.generate(
            **self.prompt, min_length=SEQUENCE_TOKENS, max_length=SEQUENCE_TOKENS, **drawing
        )

    def divergence(self, model: Any) -> float:
        total = 0.0
        for ids in self.text.split(1):
            p, q = (each(ids).logits.log_softmax(-1) for each in (self.dense, model))
            total += (p.exp() * (p - q)).sum(-1).mean().item()
        return total / len(self.text)

    def continuation(self, model: Any) -> str:
        ids = model.generate(**self.prompt, max_new_tokens=12, do_sample=False)[
            0, self.prompt.input_ids.shape[1] :
        ]
        return " ".join(self.tokenizer.decode(ids).split())

    def packed(self, format: str, **options: Any) -> Any:
        return qt.quantize_model(copy.deepcopy(self.dense), format, **options)

    def row(self, format: str) -> str:
        model = self.packed(format)
        block = qc.describe_format(format)["block_length"]
        matrices = [each.weight.shape for each in model.modules() if isinstance(each, qt.QuantLinear)][:-1]
        fell_back = sum(shape.numel() for shape in matrices if shape[1] % block) / self.dense.num_parameters()
        share = qt.format_shares(model).get(format, 0)
        figures = f"{share:.0%} | {fell_back:.0%} | {self.divergence(model):.4f}"
        return f"| `{format}` | {figures} | {self.continuation(model)} |"

    def beside_ggml(self, format: str, ggml: ctypes.CDLL) -> str:
        """Only the layers that fit the format are packed, by each encoder in turn."""
        ours = self.packed(format, rules={"*wte*": "keep", "*embed_tokens*": "keep"}, fallback="keep")
        theirs, errors = copy.deepcopy(ours), torch.zeros(2)
        for name, layer in ours.named_modules():
            if not isinstance(layer, qt.QuantLinear):
                continue
            source = self.dense.get_submodule(name)
            exact = (
                (source.weight if isinstance(source, torch.nn.Linear) else source.weight.T).cpu().contiguous()
            )
            state = layer.state_dict()
            state["weight.data"] = data = torch.empty_like(state["weight.data"], device="cpu")
            pointers = [ctypes.c_void_p(each.data_ptr()) for each in (exact, data)]
            ggml.ggml_quantize_chunk(
                qc.describe_format(format)["gguf_type"],
                *pointers,
                *map(ctypes.c_int64, (0, *exact.shape)),
                None,
            )
            other = theirs.get_submodule(name)
            other.load_state_dict(state)
            errors += torch.stack(
                [(each.weight.dequantize().cpu() - exact).square().sum() for each in (layer, other)]
            )
        own, peer = self.divergence(ours), self.divergence(theirs)
        ratio = (errors[0] / errors[1]).sqrt()
        return f"| `{format}` | {ratio:.3f} | {own:.5f} | {peer:.5f} | {own / peer:.2f} |"


def study_parser(description: str, formats: tuple[str, ...]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", action="append", help=f"default: {' and '.join(MODELS)}")
    parser.add_argument("--format", action="append", help=f"default: {', '.join(formats)}")
    parser.add_argument("--sequences", type=int, default=16, help=f"of {SEQUENCE_TOKENS} tokens")
    parser.add_argument("--device", default="cpu")
    return parser


def main() -> None:
    parser = study_parser(__doc__, FORMATS)
    parser.add_argument("--ggml", help="llama.cpp's libggml-base.so, to compare with its encoders")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.model or MODELS:
        study = Study(name, arguments.sequences, arguments.device)
        print(f"\n{name}\n\n| Format | Held in it | Fell back | KL | {PROMPT}... |\n|---|---|---|---|---|")
        print(f"| f32 | | | 0 | {study.continuation(study.dense)} |")
        for format in arguments.format or FORMATS:
            print(study.row(format), flush=True)
        if arguments.ggml:
            print("\n| Format | Weight error over ggml's | Our KL | ggml's | Ratio |\n|---|---|---|---|---|")
            for format in COMPARED:
                print(study.beside_ggml(format, ctypes.CDLL(arguments.ggml)), flush=True)


if __name__ == "__main__":
    main()
