"""`quixi compare`: how far one model's predictions are from another's."""

import json
import math
import sys
from contextlib import redirect_stdout
from typing import Any

import torch

from .._errors import Error
from ._loading import device_of_option, load_model
from ._text import cut_text, open_tokenizer, read_text, sample_text


def _score(dense: Any, packed: Any, ids: torch.Tensor) -> list[float]:
    """Means over one sequence: KL, agreement, and each model's loss."""
    ids = ids.to(dense.device)
    p, q = (model(ids[None]).logits[0, :-1].float().log_softmax(-1) for model in (dense, packed))
    if p.shape != q.shape:
        raise Error(f"the models have vocabularies of {p.shape[1]} and {q.shape[1]} tokens")
    divergence = torch.where(p > -math.inf, p.exp() * (p - q), 0).sum(-1)
    losses = (-each.gather(1, ids[1:, None]) for each in (p, q))
    return [each.double().mean().item() for each in (divergence, p.argmax(-1) == q.argmax(-1), *losses)]


def _summarise(scores: torch.Tensor) -> dict[str, float]:
    """Each figure with its standard error, from the spread among sequences: the tokens of one err together.

    The ratio's is small, since both models read the same text.
    """
    kl, agreement, dense, packed = scores.T
    figures: dict[str, float] = {}
    for name, values in {"kl": kl, "top1_agreement": agreement}.items():
        figures |= {name: values.mean().item(), f"{name}_error": values.std().item() / len(values) ** 0.5}
    for name, losses in {
        "dense_perplexity": dense,
        "perplexity": packed,
        "perplexity_ratio": packed - dense,
    }.items():
        figures[name] = losses.mean().exp().item()
        figures[f"{name}_error"] = figures[name] * losses.std().item() / len(losses) ** 0.5
    return figures


def compare(
    dense_path: str, packed_path: str, tokens: int, length: int, text: str, tokenizer: str, device: str
) -> dict[str, Any]:
    words = read_text(text) if text else ""
    place = device_of_option(device)
    dense, packed = (load_model(path, device=place) for path in (dense_path, packed_path))
    with torch.no_grad():
        if text:
            opened = open_tokenizer(*([tokenizer] if tokenizer else [dense_path, packed_path]))
            sequences = cut_text(dense, words, opened, length, tokens)
        else:
            sequences = sample_text(dense, length, tokens)
        scores = torch.tensor([_score(dense, packed, ids) for ids in sequences], dtype=torch.float64)
    if not scores.isfinite().all():
        raise Error("a model gives logits that are not finite")
    sizes = {"tokens": sequences[:, 1:].numel(), "sequences": len(sequences)}
    return _summarise(scores) | sizes | {"text": text or None, "device": place.type}


def main(words: list[str]) -> None:
    """`quixi` has parsed the command line, and gives every argument in this order."""
    dense, packed, tokens, length, text, tokenizer, device, as_json = words
    if device and device.lower().partition(":")[0] not in ("cpu", "cuda"):
        print(f'quixi compare: unknown device "{device}"; the choices are cpu, cuda', file=sys.stderr)
        sys.exit(2)
    try:
        with redirect_stdout(sys.stderr):
            result = compare(dense, packed, int(tokens), int(length), text, tokenizer, device.lower())
    except (Error, OSError, ValueError, RuntimeError) as error:
        sys.exit(f"quixi compare: {error}")
    if as_json:
        print(json.dumps(result))
        return
    source = text or "text that the dense model sampled"
    print(f"On {result['tokens']} tokens of {source}, each with its standard error:")
    for name, label in {
        "kl": "KL, in nats a token",
        "top1_agreement": "Top-1 agreement",
        "dense_perplexity": "Perplexity, dense",
        "perplexity": "Perplexity, packed",
        "perplexity_ratio": "Their ratio",
    }.items():
        print(f"  {label:22}{result[name]:10.5g} ± {result[f'{name}_error']:.2g}")
