"""The half of `quixi quantize --calibrate` that needs PyTorch. The other plans the output and writes it."""

import logging
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from ..._errors import Error
from .._slots import Slot
from .choosing import choose_formats
from .job import Job, say
from .rounding import Rounder
from .statistics import Inputs


def _bytes_of(tensors: Iterable[Tensor]) -> Iterator[Any]:
    return (each.cpu().contiguous().flatten().view(torch.uint8).numpy() for each in tensors)


def _round_tensor(job: Job, place: int, format: str, inputs: Inputs, files: dict[str, Path]) -> None:
    origin, matrices = job.dense.origins[place][0], job.dense.matrices(place)
    if not origin.holds(matrices[0]):
        return

    def sums() -> Iterator[Tensor]:
        for own in map(inputs.of, range(origin.first_expert, origin.first_expert + len(matrices))):
            yield from (own.squares.new_tensor([own.count]), origin.in_file_order(own.squares))

    def packed() -> Iterator[Tensor]:
        for expert, matrix in enumerate(matrices, origin.first_expert):
            rounder = Rounder(origin.in_file_order(inputs.hessian(expert)), job.tensor_scale)
            weights = rounder.round(matrix, format)
            yield from (weights.data, *weights.planes.values())

    job.save(files["sums"], _bytes_of(sums()))
    if format:
        job.save(files["packed"], _bytes_of(packed()))


def _round_tensors(job: Job) -> dict[str, Any]:
    """Leaves the sums of each tensor's importance, and its bytes if it has a format."""
    formats = {tensor["index"]: tensor["format"] for tensor in job.request["tensors"]}
    files = {
        place: {"sums": job.file("sums", place)} | ({"packed": job.file(place, format)} if format else {})
        for place, format in formats.items()
    }

    def finished() -> list[int]:
        return [place for place, own in files.items() if all(map(Path.exists, own.values()))]

    if done := finished():
        say(f"going on from {len(done)} tensors in {job.folder}")
    waiting: dict[Slot, list[int]] = defaultdict(list)
    for place in sorted((formats.keys() & job.dense.origins.keys()).difference(done)):
        waiting[job.dense.origins[place][0].slot].append(place)
    for slot, inputs in job.inputs(list(waiting), "rounded") if waiting else ():
        for place in waiting[slot]:
            _round_tensor(job, place, formats[place], inputs, files[place])
    tensors = [
        {"index": place} | {kind: path.name for kind, path in files[place].items()} for place in finished()
    ]
    return {"tensors": tensors, "sequences": len(job.sequences), "length": job.sequences.shape[1]}


def main(words: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.getLogger("quixicore").setLevel(logging.ERROR)  # It would warn that the model stayed dense.
    transformers.logging.disable_progress_bar()
    try:
        with torch.no_grad():
            job = Job(*words)
            job.answer(choose_formats(job) if "room" in job.request else _round_tensors(job))
    except (Error, OSError, ValueError, RuntimeError, AssertionError) as error:
        sys.exit(f"quixi quantize: {error}")
