"""How much further int8 activations move real models from the dense ones. Prints the table of docs/int8.md.

Needs this package, PyTorch and transformers. The text is sampled from the dense model, with a seed.
"""

import quixicore.torch as qt
import torch

from bench.models.model_quality import MODELS, Study, study_parser

FORMATS = ("q4_0", "q4_K", "q8_0")


def row(study: Study, format: str) -> str:
    """The last figure is the KL between the two packed models. It is far less noisy than their difference."""
    model, totals = study.packed(format), torch.zeros(3)
    for ids in study.text.split(4):
        logits = [study.dense(ids).logits]
        for activations in ("auto", "int8"):
            qt.set_activations(model, activations)
            logits.append(model(ids).logits)
        dense, usual, int8 = (each.log_softmax(-1) for each in logits)
        pairs = (dense, usual), (dense, int8), (usual, int8)
        totals += torch.stack([(p.exp() * (p - q)).sum() for p, q in pairs]).cpu()
    before, after, between = (totals / study.text.numel()).tolist()
    return f"| `{format}` | {before:.4f} | {after:.4f} | {after / before - 1:+.1%} | {between:.4f} |"


def main() -> None:
    arguments = study_parser(__doc__, FORMATS).parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.model or MODELS:
        study = Study(name, arguments.sequences, arguments.device)
        print(f"\n{name}\n\n| Format | KL | With int8 | Rise | KL between the two |\n|---|---|---|---|---|")
        for format in arguments.format or FORMATS:
            print(row(study, format), flush=True)


if __name__ == "__main__":
    main()
