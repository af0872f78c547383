"""One load of a model.

transformers walks the checkpoint, and hands over the tensors that `claim` asks for. Each matrix is packed
as it comes and leaves a placeholder with no memory, which transformers ties and dispatches. `finish` then
replaces the modules.
"""

import ctypes
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import WeightRenaming, dot_natural_key

from ..._errors import Error
from ..._registry import FORMAT, description, is_named_as
from ..._weights import Weights
from .._experts import FUSED, Stack, gate_first
from .._packed import PackedWeight
from .._packer import KEEP, Packer, can_run, is_format, rounded
from .._replacing import replace_layers
from .._slots import Slot, find_slots, is_plain_linear
from .placement import Placement, mapped_from_disk
from .routes import Routes
from .rows import Rows, rows_of_dense, trace
from .sources import Source, Sources

_libc = ctypes.CDLL(None)


class Loader:
    def __init__(self, model: Any, sources: Sources, packer: Packer | None) -> None:
        self.model, self.sources, self.packer = model, sources, packer
        self.placement = Placement({"": "cpu"})
        self.slots = find_slots(model, model.all_tied_weights_keys)
        if packer is not None:
            packer.check(model, self.slots)
        self.keys: dict[str, list[str]] = defaultdict(list)  # by the target of their route
        self.readers: dict[str, Callable[[], Tensor]] = {}  # for those that only transformers can read
        self.formats: dict[str, str] = {}  # of the targets that have packed sources
        self.digests: dict[str, bytes] = {}
        self.packed: dict[str, Stack] = {}
        self.placeholders: dict[int, int] = {}
        self.on_disk: list[str] = []
        self.added_biases = False  # Then even a dense model needs us to load it again.

    def begin(self, transforms: Sequence[Any]) -> list[Any]:
        """Takes transformers' renamings and converters, and gives those that apply to this checkpoint."""
        names = sorted(self.sources.tensors, key=dot_natural_key)
        if self.sources.has_model_names:
            # Another class than the one that was saved may still need the renamings.
            direct = Routes(self.model, [])
            renames = any(
                direct.of(name).target not in direct.state and not name.endswith(".bias") for name in names
            )
            transforms = [each for each in transforms if renames and isinstance(each, WeightRenaming)]
            self._add_biases(Routes(self.model, transforms), names)
        self.routes = Routes(self.model, transforms)
        self.shapes = {
            name: value.shape for name, value in self.routes.state.items() if torch.is_tensor(value)
        }
        for name in names:
            source = self.sources.tensors[name]
            route = self.routes.of(name, source.shape)
            if route.target in self.shapes and not route.part and not source.from_state_dict:
                self._check_shape(route.target, source.shape)
            if route.target in self.shapes and source.format:
                self.formats[route.target] = source.format
        return list(transforms)

    def _add_biases(self, routes: Routes, names: list[str]) -> None:
        """llama.cpp applies any bias that a file has, also where transformers' model has none."""
        for target in (routes.of(name).target for name in names if name.endswith(".bias")):
            weight = routes.of(target.removesuffix("bias") + "weight").target
            slot = self.slots.get(weight)
            if slot is not None and is_plain_linear(slot.module) and slot.module.bias is None:
                slot.module.bias = nn.Parameter(torch.empty(slot.shape[0], dtype=slot.dtype, device="meta"))
                self.added_biases = True

    def is_spare(self, key: str) -> bool:
        """Whether the model loses nothing without the tensor."""
        tensors = self.sources.tensors
        if key not in tensors:
            return key.removesuffix(".perm").partition(".plane.")[0] in tensors or is_named_as(
                "harmless", key
            )
        if self.routes.of(key).target in self.shapes:
            return False
        # GPTQ's writers give every layer a bias.
        return is_named_as("harmless", key) or (key.endswith(".bias") and not tensors[key].dense().any())

    def claim(self, key: str) -> str | None:
        """The parameter that the tensor goes to, if it is ours to load."""
        route = self.routes.of(key)
        ours = (
            route.is_ours
            or route.target in self.formats
            or (self.packer is not None and route.target in self.slots)
        )
        return route.target if ours else None

    def add(self, key: str, read: Callable[[], Tensor]) -> None:
        self.keys[self.routes.of(key).target].append(key)
        self.readers[key] = read

    def element_size(self, name: str) -> float | None:
        """In bytes, of a parameter that will be packed."""
        if name not in self.slots:
            return None
        sharers = self.slots[name].sharers
        format = self.packer.target(sharers) if self.packer is not None else KEEP
        if self.packer is not None and self.packer.calibrates and is_format(format):
            return None
        if not is_format(format):
            format = next((self.formats[each.name] for each in sharers if each.name in self.formats), KEEP)
        if not is_format(format):
            return None
        block = description(FORMAT, format)
        return float(block["block_bytes"] / block["block_rows"] / block["block_length"])

    def _source(self, key: str, target: str) -> Source:
        if (source := self.sources.tensors.get(key)) is None:
            value = self.readers[key]()
            return Source(tuple(value.shape), lambda: value)
        if source.from_state_dict and len(source.shape) == 2 and self.routes.of(key).part == "":
            transposed = target in self.slots and self.slots[target].transposed
            if transposed != source.transposed:
                return replace(source, shape=source.shape[::-1], transposed=transposed)
        return source

    def _digest(self, target: str) -> bytes:
        if target not in self.digests:
            digest = hashlib.blake2b()
            for value in (self._source(key, target).read() for key in self.keys[target]):
                for tensor in (value.data, *value.planes.values()) if isinstance(value, Weights) else [value]:
                    digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
            self.digests[target] = digest.digest()
        return self.digests[target]

    def _sharers(self, slot: Slot) -> list[Slot]:
        """As in transformers, a tie holds unless the checkpoint has both sides and they differ."""
        stored = [each.name for each in slot.sharers if each.name in self.keys]
        if len(stored) < 2 or slot.name not in stored:
            return slot.sharers
        # A side that is not stored follows the one that it is tied to.
        ties = self.model.all_tied_weights_keys
        origins = {each: each.name if each.name in stored else ties.get(each.name) for each in slot.sharers}
        return [
            each
            for each, origin in origins.items()
            if self._digest(origin if origin in stored else stored[0]) == self._digest(slot.name)
        ]

    def _from_rows(self, sharers: list[Slot], rows: Rows) -> Weights | list[list[Weights]] | str:
        """Packed weights, or the dense target."""
        slot, target = sharers[0], self.packer.target(sharers) if self.packer is not None else KEEP
        if self.packer is not None and target != KEEP and rows.formats != {target}:
            if self.packer.calibrates and is_format(target):
                return KEEP  # It needs the whole dense model first.
            device = self.placement.workplace(slot.name)
            return self.packer.pack(sharers, lambda expert: rows.dense(expert).to(device))
        if "" in rows.formats or not all(can_run(sharers, format) for format in rows.formats):
            return KEEP
        ways: list[Callable[[], Any]] = [rows.packed]
        if slot.kind == "fused experts":
            ways.append(lambda: rows.packed_separately(2 if slot.attribute == FUSED[0] else 1))
        for way in ways:
            try:
                result: Weights | list[list[Weights]] = way()
                return result
            except Error:  # If it is the file that is at fault, decoding it will say so again.
                continue
        return KEEP

    def _keep(self, sharers: list[Slot], result: Weights | list[list[Weights]]) -> dict[str, Tensor]:
        """Gives what transformers is to offload."""
        slot, home = sharers[0], self.placement.home(sharers[0].name)

        def held(weights: Weights) -> PackedWeight:
            return PackedWeight(weights.map(lambda tensor: tensor.to(home)), slot.dtype)

        weight = held(result) if isinstance(result, Weights) else [list(map(held, each)) for each in result]
        self.packed |= {each.name: weight for each in sharers}
        if not isinstance(weight, PackedWeight) or not self.placement.is_on_disk(slot.name):
            return {}
        self.on_disk.append(slot.name)
        data, weight._buffers["packed"] = weight._bytes, weight._bytes.to("meta")
        return {slot.name: data}

    def _leave_placeholder(self, slot: Slot) -> None:
        """transformers compares the two sides of a tie, so those of one packed weight alone are equal."""
        number = self.placeholders.setdefault(id(self.packed[slot.name]), len(self.placeholders) + 1)
        value = torch.full((), number, dtype=torch.float32, device=self.placement.home(slot.name))
        placeholder = nn.Parameter(value.expand(self.shapes[slot.name]), requires_grad=False)
        placeholder._is_hf_initialized = True
        setattr(slot.module, slot.attribute, placeholder)

    def _check_shape(self, name: str, shape: Sequence[int]) -> None:
        if name not in self.shapes:
            raise Error(f"{type(self.model).__name__} has no place for {name}")
        if tuple(shape) != self.shapes[name]:
            raise Error(f"{name} is {list(shape)}, but the model wants {list(self.shapes[name])}")

    def _placed(self, name: str, dense: Tensor, target: str = KEEP) -> Tensor:
        self._check_shape(name, dense.shape)
        plan = self.model._get_dtype_plan(self.model.config.dtype)
        dtype = torch.float32 if any(pattern in name for pattern in plan) else self.routes.state[name].dtype
        return rounded(name, dense, target).to(self.placement.home(name), dtype).contiguous()

    def _rows_of(self, target: str) -> Iterator[tuple[str, Rows | Tensor]]:
        parts: dict[str, list[Source]] = defaultdict(list)
        for key in self.keys[target]:
            parts[self.routes.of(key).part].append(self._source(key, target))
        convert = self.routes.of(self.keys[target][0]).convert
        if (found := trace(convert, parts, self.slots)) is not None:
            yield from found.items()
            return
        # It needs the values, such as to cut columns. Weights that were packed then stay decoded.
        decoded = {part: [each.dense() for each in own] for part, own in parts.items()}
        for name, dense in convert(decoded).items():
            self._check_shape(name, dense.shape)
            yield name, rows_of_dense(name, dense, self.slots) or dense

    def load(self, target: str, missing: set[str]) -> dict[str, Tensor]:
        """Loads the tensors of one route, and gives transformers those parameters that are not packed."""
        given: dict[str, Tensor] = {}
        for name, rows in self._rows_of(target):
            if not isinstance(rows, Rows):
                given[name] = self._placed(name, rows)
                continue
            slot = self.slots[name]
            if name not in self.packed:
                sharers = self._sharers(slot)
                result = self._from_rows(sharers, rows)
                if isinstance(result, str):
                    given[name] = self._placed(name, _as_parameter(slot, rows), result)
                    rows.release()
                    continue
                rows.release()
                given |= self._keep(sharers, result)
            self._leave_placeholder(slot)
            missing.discard(name)
        for key in self.keys[target]:
            if key in self.sources.tensors:
                del self.readers[key]
        _libc.malloc_trim(0)  # Packed weights lie between freed dense ones, whose pages malloc would keep.
        return given

    def _decode_lone_stacks(self) -> None:
        """A layer of experts is packed whole or not at all."""
        for slot in [self.slots[name] for name in self.packed if self.slots[name].kind == "fused experts"]:
            if all(f"{slot.owner}.{name}" in self.packed for name in FUSED):
                continue
            if getattr(getattr(slot.module, "_hf_hook", None), "offload", False):
                raise Error(f"only half of the experts {slot.owner} is packed, so they cannot be offloaded")
            stack = self.packed.pop(slot.name)
            if isinstance(stack, list):
                dense = torch.stack(
                    [torch.cat([part.dequantize(slot.dtype) for part in each]) for each in stack]
                )
            else:
                dense = stack.dequantize(slot.dtype)
            setattr(slot.module, slot.attribute, nn.Parameter(_in_model_order(slot, dense).contiguous()))

    def finish(self) -> None:
        if unread := self.formats.keys() - self.keys.keys():
            raise Error(f"{min(unread)} is in another program's quantized scheme; load_model opens those")
        # Under a quantizer transformers checks no shape.
        for name, value in self.model.state_dict().items():
            if name in self.shapes:
                self._check_shape(name, value.shape)
        for name in self.on_disk:
            weight: Any = self.packed[name]
            weight._buffers["packed"] = mapped_from_disk(self.slots[name].module, name)
        self._decode_lone_stacks()
        replace_layers(self.model, self.slots, self.packed)


def _in_model_order(slot: Slot, dense: Tensor) -> Tensor:
    dense = dense[:, gate_first(dense.shape[1]).argsort()] if slot.interleaved else dense
    return dense.mT if slot.transposed else dense


def _as_parameter(slot: Slot, rows: Rows) -> Tensor:
    if len(slot.shape) == 2:
        return _in_model_order(slot, rows.dense(0))
    stack = torch.empty(slot.shape, dtype=slot.dtype, device="cpu")
    for expert in range(len(stack)):
        stack[expert] = rows.dense(expert)
    return _in_model_order(slot, stack)
