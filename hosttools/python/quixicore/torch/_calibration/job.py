"""One request of `quixi quantize`, with its model and its work folder. See hosttools/cli/calibration.hpp."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._loading import device_of_option
from .._slots import Slot
from .._text import read_text
from .origins import DenseModel
from .samples import make_samples, usual_tokens
from .stages import stages
from .statistics import Inputs


def say(text: str) -> None:
    print(f"quixi quantize: {text}", file=sys.stderr, flush=True)


class Job:
    def __init__(self, folder: str, path: str, text: str, tokenizer: str, tokens: str, device: str) -> None:
        self.folder, self.text, self.tokenizer, self.tokens = Path(folder), text, tokenizer, int(tokens or 0)
        self.device = device_of_option(device)
        self.request = json.loads((self.folder / "request.qcwork").read_text())
        self.tensor_scale: bool = self.request["tensor_scale"]
        settings = [self.request["source"], text and read_text(text), tokenizer, tokens, self.tensor_scale]
        self._settings = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
        self.dense = DenseModel(path)

    def answer(self, result: Any) -> None:
        (self.folder / "answer.qcwork").write_text(json.dumps(result))

    def file(self, *what: Any) -> Path:
        """Named for all that its contents depend on, so that work with other settings is never taken up."""
        digest = hashlib.sha256(json.dumps([self._settings, *what]).encode()).hexdigest()
        return self.folder / f"{digest[:32]}.qcwork"

    def save(self, path: Path, parts: Iterable[Any]) -> None:
        partial = self.folder / f"partial-{os.getpid()}.qcwork"
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)

    @cached_property
    def sequences(self) -> Tensor:
        if not (path := self.file("tokens")).exists():
            tokens = self.tokens or usual_tokens(own[0].slot for own in self.dense.origins.values())
            say(f"reading {self.text}" if self.text else f"sampling {tokens} tokens from the model")
            samples = make_samples(self.dense.model, self.text or True, tokens, self.tokenizer, self.device)
            self.save(path, [json.dumps(samples["input_ids"].tolist()).encode()])
        return torch.tensor(json.loads(path.read_text()))

    def inputs(self, slots: list[Slot], doing: str) -> Iterator[tuple[Slot, Inputs]]:
        start, done = time.monotonic(), 0
        slots = [slot for slot in slots if any(each.kind != "embedding" for each in slot.sharers)]
        for stage in stages(self.dense.model, slots, {"input_ids": self.sequences}, self.device):
            yield from stage.items()
            if stage:
                done += len(stage)
                say(f"{doing} {done} of {len(slots)} matrices, {time.monotonic() - start:.0f} s")
