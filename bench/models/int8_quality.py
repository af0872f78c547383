"""How much further int8 activations move real models from the dense ones. Prints the table of docs/int8.md.

Needs this package, PyTorch and transformers. The text is sampled from the dense model, with a seed.
The library's CPU products are slow, so PyTorch rounds the operands here, and each layer checks that against
the library on its first tokens.
"""

import quixicore as qc
import quixicore.torch as qt
import torch
from torch import Tensor, nn

from bench.models.model_quality import MODELS, Study, study_parser

FORMATS = ("q4_0", "q4_K", "q8_0")
CHECKED_TOKENS = 32
HADAMARD = torch.tensor([[(-1.0) ** (i & j).bit_count() / 4 for i in range(16)] for j in range(16)])


def rotated(rows: Tensor) -> Tensor:
    return (rows.reshape(-1, 16) @ HADAMARD.to(rows)).reshape(rows.shape)


def rounded_weights(weights: Tensor) -> Tensor:
    scales = weights.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 125
    return (weights / scales).round() * scales


def rounded_tokens(x: Tensor) -> Tensor:
    k_tiles = nn.functional.pad(x, (0, -x.shape[-1] % 128)).unflatten(-1, (-1, 128))
    magnitudes = k_tiles.abs().amax(-1, keepdim=True).clamp_min(1e-30)
    largest = magnitudes.amax(-2, keepdim=True)
    scales = largest / 127 / (largest / magnitudes).log2().floor().clamp_max(9).exp2()
    return ((k_tiles / scales).round() * scales).flatten(-2)[..., : x.shape[-1]]


def outlier_columns(x: Tensor) -> Tensor:
    tokens = x.flatten(0, -2)
    sizes = tokens[torch.arange(16) * (len(tokens) - 1) // 15].abs().sum(0)
    in_slot = (torch.arange(len(sizes)) // 16 % 32 == torch.arange(32)[:, None]).to(sizes)
    largest, columns = (in_slot * sizes).max(1)
    return columns[largest > 2 * (in_slot @ sizes) / in_slot.sum(1)]


class Decoded:
    """Takes over a packed layer's forward."""

    def __init__(self, packed: qt.QuantLinear, has_outliers: bool) -> None:
        self.packed, self.exact = packed, packed.weight.dequantize().float()
        self.is_int8, self.has_outliers = False, has_outliers
        self.rounded: Tensor | None = None
        self.error_ratio = 1.0  # The library's squared error over this one's.
        packed.forward = self.forward  # type: ignore[method-assign, assignment]

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_int8:
            return nn.functional.linear(x, self.exact, self.packed.bias)
        if self.rounded is None:
            self.rounded = rounded_weights(rotated(self.exact))
            few = x.flatten(0, -2)[:CHECKED_TOKENS]
            exact = nn.functional.linear(few, self.exact, self.packed.bias)
            results = self.packed.weight.multiply(few, self.packed.bias), self.forward(few)
            theirs, own = ((y - exact).square().sum(-1) for y in results)
            self.error_ratio = (theirs / own).mean().item()
        columns = outlier_columns(x)[: None if self.has_outliers else 0]
        outliers = x[..., columns].bfloat16().float()
        rest = rounded_tokens(rotated(x.index_add(-1, columns, -outliers)))
        apart = outliers @ self.exact[:, columns].bfloat16().float().T
        return nn.functional.linear(rest, self.rounded, self.packed.bias) + apart


def row(study: Study, dense: list[Tensor], format: str) -> str:
    """The KL between the two packed models is what the rise would be, but for chance."""
    model = study.packed(format, fallback="keep", activations="int8")
    has_outliers = qc.describe_format(format)["bits_per_weight"] >= 4
    decoded = [Decoded(layer, has_outliers) for layer in model.modules() if isinstance(layer, qt.QuantLinear)]
    layers = [layer for layer in decoded if layer.packed.weight.activations == "int8"]
    figures = []
    for ids, exact in zip(study.text.split(4), dense, strict=True):
        results = []
        for is_int8 in (False, True):
            for layer in layers:
                layer.is_int8 = is_int8
            results.append(model(ids).logits.log_softmax(-1))
        pairs = (exact, results[0]), (exact, results[1]), results
        figures.append(torch.stack([(p.exp() * (p - q)).sum(-1).mean(-1) for p, q in pairs]))
    before, after, between = torch.cat(figures, 1)
    kl = before.mean()
    rise = (after - before) / kl
    ratio = sum(layer.error_ratio for layer in layers) / len(layers)
    return (
        f"| `{format}` | {len(layers)} | {kl:.4f} | {rise.mean():+.1%} | {rise.std() / len(rise) ** 0.5:.1%} "
        f"| {between.mean() / kl:.1%} | {ratio:.2f} |"
    )


def main() -> None:
    arguments = study_parser(__doc__, FORMATS).parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.model or MODELS:
        study = Study(name, arguments.sequences, arguments.device)
        dense = [study.dense(ids).logits.log_softmax(-1) for ids in study.text.split(4)]
        print(f"\n{name}\n\n| Format | Layers | KL | Rise | Its error | Between | Library's error ratio |")
        print("|---" * 7 + "|")
        for format in arguments.format or FORMATS:
            print(row(study, dense, format), flush=True)


if __name__ == "__main__":
    main()
