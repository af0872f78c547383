"""Sequences of tokens to run a model on: from a text, or from the model itself."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._checkpoint import Checkpoint
from .._errors import Error

# Tokens of one sequence are alike, so a spread needs several sequences.
_LEAST_SEQUENCES = 2
_SAMPLED_AT_ONCE = 64


def open_tokenizer(*places: str) -> Any:
    """The first that a folder, file or Hub name has."""
    from transformers import AutoTokenizer

    from ._gguf_tokenizer import gguf_tokenizer

    causes = []
    for place in filter(None, places):
        path = Path(place)
        try:
            if path.suffix.lower() == ".gguf":
                return gguf_tokenizer(Checkpoint(path).metadata)
            tokenizer = AutoTokenizer.from_pretrained(path.parent if path.is_file() else place)
        except (Error, OSError, ValueError, KeyError, TypeError, ImportError) as error:
            causes.append(f"{place}: {str(error).strip().splitlines()[0]}")
            continue
        # From a config alone, transformers makes one that knows only the special tokens.
        if len(tokenizer) > len(tokenizer.all_special_ids):
            return tokenizer
        causes.append(f"{place} has no vocabulary")
    raise Error(
        "a text needs a tokenizer; name one with --tokenizer, or in Python give tokens "
        f"({'; '.join(causes) or 'the model has no folder'})"
    )


def read_text(path: str | os.PathLike[str]) -> str:
    if not Path(path).is_file():
        raise Error(f"{path} is not a file")
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8: {error}") from None


def fitting_length(model: Any, length: int) -> int:
    return min(length, getattr(model.config.get_text_config(), "max_position_embeddings", length))


def cut_text(model: Any, text: str, tokenizer: Any, length: int, tokens: int | None = None) -> Tensor:
    """[sequences, length] at most. Each starts as the tokenizer starts a text."""
    start = [token for token in tokenizer("a").input_ids[:1] if token == tokenizer.bos_token_id]
    ids = torch.tensor(tokenizer(text, add_special_tokens=False, verbose=False).input_ids, dtype=torch.long)
    ids = ids[:tokens]
    own = min(fitting_length(model, length) - len(start), len(ids) // _LEAST_SEQUENCES)
    if own + len(start) < 2 or own < 1:
        raise Error(f"the text has {len(ids)} tokens, which is too few")
    rows = ids[: len(ids) // own * own].view(-1, own)
    rows = torch.cat((torch.tensor(start, dtype=torch.long).expand(len(rows), -1), rows), 1)
    if (largest := int(rows.max())) >= model.config.get_text_config().vocab_size:
        raise Error(f"the tokenizer gives the token {largest}, which the model lacks")
    return rows


def sample_text(model: Any, length: int, tokens: int, varied: bool = False) -> Tensor:
    """From the model's own distribution, whatever its generation settings, and the same each time.

    varied: starts each sequence with a random token, since a chat model alone would write only chats.
    """
    from transformers import GenerationConfig

    length = max(min(fitting_length(model, length), tokens // _LEAST_SEQUENCES), 2 + varied)
    settings = model.generation_config
    first = settings.bos_token_id or 0
    model.generation_config = GenerationConfig(do_sample=True, top_k=0, max_length=length, pad_token_id=first)
    try:
        with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
            torch.manual_seed(1)
            vocabulary = model.config.get_text_config().vocab_size
            starts = torch.randint(vocabulary, (max(tokens // length, _LEAST_SEQUENCES), 1 + varied))
            starts[:, 0] = first
            parts = starts.to(model.device).split(_SAMPLED_AT_ONCE)
            return torch.cat([model.generate(part, attention_mask=torch.ones_like(part)) for part in parts])
    finally:
        model.generation_config = settings
