"""What a model is run on, to see what its layers' inputs are like."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..._errors import Error
from .._slots import Slot
from .._text import cut_text, open_tokenizer, read_text, sample_text
from .products import plain_inference
from .stages import tensors_of, working_on

# True samples from the model. A path is a text's. A tensor holds tokens, and a mapping the model's arguments.
Calibration: TypeAlias = bool | str | os.PathLike[str] | Tensor | Mapping[str, Tensor]

_LENGTH, _LEAST_TOKENS, _TOKENS_PER_COLUMN = 512, 32768, 8


def check_calibration(calibrate: Calibration) -> None:
    if isinstance(calibrate, str | os.PathLike):
        read_text(calibrate)
    elif isinstance(calibrate, Tensor):
        if calibrate.dim() != 2 or calibrate.is_floating_point() or calibrate.numel() == 0:
            raise Error(
                f"tokens are integers [sequences, length], not {calibrate.dtype} {[*calibrate.shape]}"
            )
    elif isinstance(calibrate, Mapping):
        counts = {len(each) if isinstance(each, Tensor) else 0 for each in calibrate.values()}
        if len(counts) != 1 or 0 in counts:
            raise Error("the model's arguments must be tensors, each with a row for every sequence")
    elif not isinstance(calibrate, bool):
        raise Error(f"calibrate takes True, a path, tokens or arguments, not a {type(calibrate).__name__}")


def usual_tokens(slots: Iterable[Slot]) -> int:
    return max([_LEAST_TOKENS, *(_TOKENS_PER_COLUMN * slot.shape[-1] for slot in slots)])


def make_samples(
    model: Any, calibrate: Calibration, tokens: int, tokenizer: str = "", device: torch.device | None = None
) -> dict[str, Tensor]:
    """The model's arguments. `tokens` limits a text, whose sequences are then taken from all over it."""
    if isinstance(calibrate, Mapping):
        return dict(calibrate)
    config = getattr(model, "config", None)
    if getattr(model, "main_input_name", "") != "input_ids" or getattr(config, "is_encoder_decoder", False):
        raise Error(f"{type(model).__name__} needs more than tokens; give calibrate its arguments, as a dict")
    if isinstance(calibrate, Tensor):
        return {"input_ids": calibrate}
    if not isinstance(calibrate, bool):
        opened = open_tokenizer(tokenizer or model.name_or_path)
        rows = cut_text(model, read_text(calibrate), opened, min(_LENGTH, tokens))
        count = min(len(rows), max(tokens // rows.shape[1], 1))
        return {"input_ids": rows[torch.arange(count) * len(rows) // count]}
    if not model.can_generate():
        raise Error(f"{type(model).__name__} cannot sample a text of its own; give calibrate one")
    with plain_inference(model), working_on(tensors_of(model), device):
        return {"input_ids": sample_text(model, _LENGTH, tokens, varied=True).cpu()}
