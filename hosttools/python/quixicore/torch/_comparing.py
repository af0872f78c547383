"""`quixi compare`: how far one model's predictions are from another's."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from .._errors import Error
from ._loading import load_model

# Tokens of one sequence err together, so the uncertainty comes from the spread among sequences.
_LEAST_SEQUENCES = 2
_SAMPLED_AT_ONCE = 16


def _open_tokenizer(*places: str) -> Any:
    from transformers import AutoTokenizer

    causes = []
    for place in filter(None, places):
        path = Path(place)
        named = {"gguf_file": path.name} if path.suffix.lower() == ".gguf" else {}
        try:
            tokenizer = AutoTokenizer.from_pretrained(path.parent if path.is_file() else place, **named)
        except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
            causes.append(f"{place}: {str(error).strip().splitlines()[0]}")
            continue
        # From a config alone, transformers makes one that knows only the special tokens.
        if len(tokenizer) > len(tokenizer.all_special_ids):
            return tokenizer
        causes.append(f"{place} has no vocabulary")
    raise Error(f"--text needs a tokenizer; name one with --tokenizer ({'; '.join(causes)})")


def _read_sequences(path: str, tokenizer: Any, tokens: int, length: int) -> torch.Tensor:
    """Each starts as the tokenizer starts a text."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8: {error}") from None
    start = [token for token in tokenizer("a").input_ids[:1] if token == tokenizer.bos_token_id]
    ids = torch.tensor(tokenizer(text, add_special_tokens=False, verbose=False).input_ids, dtype=torch.long)[
        :tokens
    ]
    own = min(length - len(start), len(ids) // _LEAST_SEQUENCES)
    if own + len(start) < 2 or own < 1:
        raise Error(f"{path} has {len(ids)} tokens, which is too few to compare")
    rows = ids[: len(ids) // own * own].view(-1, own)
    return torch.cat((torch.tensor(start, dtype=torch.long).expand(len(rows), -1), rows), 1)


def _sample_sequences(model: Any, tokens: int, length: int) -> Iterator[torch.Tensor]:
    """From the model's own distribution, whatever its generation settings, and the same each time."""
    from transformers import GenerationConfig

    length = max(min(length, tokens // _LEAST_SEQUENCES), 2)
    first = model.generation_config.bos_token_id or 0
    model.generation_config = GenerationConfig(do_sample=True, top_k=0, max_length=length, pad_token_id=first)
    torch.manual_seed(1)
    for starts in torch.full((max(tokens // length, _LEAST_SEQUENCES), 1), first).split(_SAMPLED_AT_ONCE):
        starts = starts.to(model.device)
        yield from model.generate(starts, attention_mask=torch.ones_like(starts))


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
    """Each figure with its standard error. The ratio's is small, since both models read the same text."""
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
    if text and not Path(text).is_file():
        raise Error(f"{text} is not a file")
    place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise Error(f"cannot use --device {device}: PyTorch finds {torch.cuda.device_count()} GPUs")
    dense, packed = (load_model(path, device=place) for path in (dense_path, packed_path))
    length = min(length, getattr(dense.config.get_text_config(), "max_position_embeddings", length))
    with torch.no_grad():
        if text:
            opened = _open_tokenizer(*([tokenizer] if tokenizer else [dense_path, packed_path]))
            sequences = _read_sequences(text, opened, tokens, length)
            if (largest := int(sequences.max())) >= dense.config.get_text_config().vocab_size:
                raise Error(f"the tokenizer gives the token {largest}, which the model lacks")
        else:
            sequences = torch.stack(list(_sample_sequences(dense, tokens, length)))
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
