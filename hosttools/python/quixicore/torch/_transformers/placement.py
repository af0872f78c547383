"""Where each packed weight is encoded and kept, by from_pretrained's device map."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.integrations.accelerate import get_device


class Placement:
    def __init__(self, device_map: dict[str, Any]) -> None:
        self.device_map = device_map
        gpus = [
            place for place in device_map.values() if place != "disk" and torch.device(place).type == "cuda"
        ]
        self.first_gpu = torch.device(gpus[0]) if gpus else None

    def is_on_disk(self, name: str) -> bool:
        return bool(get_device(self.device_map, name) == "disk")

    def home(self, name: str) -> torch.device:
        return torch.device(get_device(self.device_map, name, valid_torch_device=True))

    def workplace(self, name: str) -> torch.device:
        """An offloaded layer is still encoded on a GPU."""
        home = self.home(name)
        return home if home.type == "cuda" else self.first_gpu or home


def mapped_from_disk(module: nn.Module, name: str) -> Tensor:
    """The bytes that transformers offloaded under that name, as a mapping that the system can page out.

    They move to a file with no name, where they are aligned and no later load can overwrite them.
    """
    offloaded = Path(module._hf_hook.weights_map.dataset.index[name]["safetensors_file"])
    with safe_open(offloaded, "pt") as source, tempfile.NamedTemporaryFile(dir=offloaded.parent) as file:
        data = source.get_tensor(name)
        data.numpy().tofile(file)
        file.flush()
        offloaded.unlink()
        return torch.from_file(file.name, shared=False, size=data.numel(), dtype=torch.uint8).view(data.shape)
