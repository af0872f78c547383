"""Chooses a format for each of a model's matrices, and packs it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import torch
from torch import Tensor, nn

from .. import _native
from .._cutting import EXPERTS, as_stack, join
from .._errors import Error
from .._registry import has_kernel, registry
from .._weights import Weights
from ._calibration.rounding import Rounder
from ._calibration.samples import Calibration, check_calibration
from ._calibration.statistics import Inputs
from ._encoding import Magnitudes, empty_weights, encode
from ._experts import FUSED
from ._slots import Slot

KEEP = "keep"
DENSE_TARGETS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
Importance: TypeAlias = Mapping[str, Tensor] | str | os.PathLike[str] | None


def is_format(target: str) -> bool:
    return target != KEEP and target not in DENSE_TARGETS


def rounded(name: str, dense: Tensor, target: str) -> Tensor:
    """A model has one dtype, so a dense target gives its values in that."""
    if target not in DENSE_TARGETS or dense.is_meta:
        return dense
    values = dense.to(DENSE_TARGETS[target])
    if not values.isfinite().all():
        raise Error(f"{name} is not finite in {target}")
    return values.to(dense.dtype)


class Packer:
    def __init__(
        self,
        format: str,
        rules: Mapping[str, str],
        fallback: str,
        importance: Importance,
        search: bool,
        calibrate: Calibration,
    ) -> None:
        self.rules, self.search = dict(rules), search
        self.calibration, self.calibrates = calibrate, calibrate is not False
        check_calibration(calibrate)
        if self.calibrates and importance is not None:
            raise Error("calibrate measures the importance itself; leave out importance")
        self.recipe = _native.Recipe(registry(), format, list(rules.items()), fallback)
        self.importance: Mapping[str, Tensor] | _native.Importance | None = (
            _native.Importance(os.fsencode(importance))
            if isinstance(importance, str | os.PathLike)
            else importance
        )

    def check(self, model: nn.Module, slots: Mapping[str, Slot]) -> None:
        """A rule or an importance matrix that reaches nothing is a mistake."""
        matrices = [name for name, each in model.named_parameters(remove_duplicate=False) if each.dim() >= 2]
        for pattern, target in self.rules.items():
            names = matrices if target.lower() == KEEP else slots
            if not any(_native.matches(pattern, name) for name in names):
                raise Error(
                    f"no matrix of the model that can be packed matches the rule {pattern!r}; a pattern "
                    "covers the whole name of a parameter, as in '*.down_proj.weight'"
                )
        wanted = [slot for slot in slots.values() if is_format(self.target(slot.sharers))]
        if (
            self.importance
            and wanted
            and all(self._given_importance(slot.sharers) is None for slot in wanted)
        ):
            raise Error(
                f"the importance matrix has none of the weights to be packed, such as {wanted[0].name}"
            )

    def _own_target(self, sharers: Sequence[Slot], magnitudes: tuple[float, float] | None) -> str:
        kinds = {slot.kind for slot in sharers}
        tied = {"embedding", "linear"} <= kinds
        target = self.recipe.choose([slot.name for slot in sharers], sharers[0].shape, tied, magnitudes)
        return KEEP if is_format(target) and not can_run(sharers, target) else target

    def target(self, sharers: Sequence[Slot], magnitudes: tuple[float, float] | None = None) -> str:
        """A format, a dense dtype or "keep", for parameters that share their values."""
        target, slot = self._own_target(sharers, magnitudes), sharers[0]
        if slot.kind != "fused experts" or not is_format(target):
            return target
        # The layer is packed whole or not at all.
        other = FUSED[slot.attribute == FUSED[0]]
        shape = getattr(slot.module, other).shape
        shape = (shape[0], shape[2], shape[1]) if slot.transposed else tuple(shape)
        return (
            target if is_format(self.recipe.choose([f"{slot.owner}.{other}"], shape, False, None)) else KEEP
        )

    def _given_importance(self, sharers: Sequence[Slot]) -> Tensor | None:
        """[1, K] or [E, K]."""
        for slot in sharers:
            if isinstance(self.importance, _native.Importance):
                values = torch.tensor(self.importance.of(slot.name, slot.shape), device="cpu")
            else:
                values = (self.importance or {}).get(slot.name, torch.empty(0, device="cpu"))
            if values.numel() == 0:
                continue
            if values.numel() not in (slot.shape[-1], torch.Size(slot.shape).numel() // slot.shape[-2]):
                raise Error(
                    f"the importance of {slot.name} has {values.numel()} values for {slot.shape[-1]} columns"
                )
            return values.reshape(-1, slot.shape[-1])
        return None

    def _encode(
        self, sharers: Sequence[Slot], matrix: Callable[[int], Tensor], format: str, inputs: Inputs | None
    ) -> tuple[Weights, tuple[float, float] | None]:
        shape, given = sharers[0].shape, self._given_importance(sharers)
        count, parts, peak, squares = shape[0] if len(shape) == 3 else 1, [], 0.0, 0.0
        for index in range(count):
            if (dense := matrix(index)).is_meta:
                return empty_weights(format, shape, "meta"), None
            sizes = Magnitudes(dense)
            if inputs is not None:
                parts.append(Rounder(inputs.hessian(index)).round(dense, format))
            else:
                guess = sizes.guess_importance() if self.importance is None else None
                importance = guess if given is None else given[index % len(given)]
                parts.append(encode(dense, format, importance, self.search))
            peak, squares = max(peak, *sizes.column_peaks), squares + sizes.rms**2
            del dense
        weights = parts[0] if len(shape) == 2 else join([as_stack(part) for part in parts], EXPERTS)
        return weights, (peak, (squares / count) ** 0.5)

    def pack(
        self, sharers: Sequence[Slot], matrix: Callable[[int], Tensor], inputs: Inputs | None = None
    ) -> Weights | str:
        """Canonical weights, or the dense target. `matrix` gives one expert at a time, to save memory."""
        if not is_format(target := self.target(sharers)):
            return target
        try:
            weights, magnitudes = self._encode(sharers, matrix, target, inputs)
            # Only now is it known whether the format's scales hold them, and they nearly always do.
            if (final := self.target(sharers, magnitudes)) == target:
                return weights
            return self._encode(sharers, matrix, final, inputs)[0] if is_format(final) else final
        except Error as error:
            raise Error(f"{sharers[0].name}: {error}") from None


def can_run(sharers: Sequence[Slot], format: str) -> bool:
    """A third party's format may leave an operation out."""
    return all(
        has_kernel(format, "quantized_embedding" if slot.kind == "embedding" else "qgemm") for slot in sharers
    )
