"""`--bits`: a format for each of a file's tensors."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..._errors import Error
from .._slots import Slot
from .budget import Options, Sensitivities, allot, harms, relative_error, some_rows
from .job import Job, say
from .stages import tensors_of, working_on

_SEQUENCES_FOR_GRADIENTS = 8


@dataclass
class _Group:
    """The tensors of one parameter. They get one format, so that a host can join them."""

    places: list[int]
    slots: list[Slot]
    sizes: dict[str, int]
    weights: int


def _groups(job: Job) -> list[_Group]:
    dense, sizes = job.dense, {tensor["index"]: tensor["sizes"] for tensor in job.request["tensors"]}
    members: dict[Slot | int, list[int]] = defaultdict(list)
    for place in sizes:
        members[dense.origins[place][0].slot if place in dense.origins else place].append(place)
    return [
        _Group(
            places,
            list({origin.slot: None for place in places for origin in dense.origins.get(place, [])}),
            {
                format: sum(sizes[place][format] for place in places)
                for format in sizes[places[0]]
                if all(format in sizes[place] for place in places)
            },
            sum(math.prod(dense.checkpoint.shape_of(dense.names[place])) for place in places),
        )
        for places in members.values()
    ]


def _measure(job: Job, formats: dict[Slot, list[str]]) -> dict[str, dict[str, float]]:
    """Each format's harm by the slot's name, for those that have a gradient."""
    sequences = job.sequences[:: max(len(job.sequences) // _SEQUENCES_FOR_GRADIENTS, 1)]
    say("measuring how much each matrix matters")
    with working_on(tensors_of(job.dense.model), job.device):
        sensitivities = Sensitivities(job.dense.model, list(formats), sequences)
    # A matrix that only picks keys has no gradient, and yet it matters.
    measured = [slot for slot in formats if sensitivities.of_products[slot] != 0]
    found = {
        slot.name: harms(slot, inputs, sensitivities, formats[slot], job.tensor_scale)
        for slot, inputs in job.inputs(measured, "tried the formats on")
    }
    for slot, weight in sensitivities.of_lookups.items():
        if slot.name not in found and weight != 0:
            rows = some_rows(slot.value())
            found[slot.name] = {
                format: weight * relative_error(rows, format, job.tensor_scale) for format in formats[slot]
            }
    if not all(math.isfinite(harm) for own in found.values() for harm in own.values()):
        raise Error("the model's gradients are not finite")
    return found


def _options(job: Job, group: _Group, measured: dict[str, dict[str, float]], spare: float) -> Options:
    if found := [measured[slot.name] for slot in group.slots if slot.name in measured]:
        return {format: (size, sum(each[format] for each in found)) for format, size in group.sizes.items()}
    # Nothing was measured, as of a vision tower, so it gets its share of the spare bytes.
    rows, most = some_rows(job.dense.matrices(group.places[0])[0]), min(group.sizes.values()) + spare
    fitting = [format for format, size in group.sizes.items() if size <= most]
    best = min(fitting, key=lambda format: relative_error(rows, format, job.tensor_scale))
    return {best: (group.sizes[best], 0.0)}


def choose_formats(job: Job) -> list[dict[str, Any]]:
    groups, room = _groups(job), job.request["room"]
    if (spare := room - sum(min(group.sizes.values()) for group in groups)) < 0:
        raise Error("--bits is too few, since the tensors of one parameter must have one format")
    formats = {slot: list(group.sizes) for group in groups for slot in group.slots}
    if not (path := job.file("harms", [[slot.name, own] for slot, own in formats.items()])).exists():
        job.save(path, [json.dumps(_measure(job, formats)).encode()])
    measured, weights = json.loads(path.read_text()), sum(group.weights for group in groups)
    items = [_options(job, group, measured, spare * group.weights / weights) for group in groups]
    chosen = zip(groups, allot(items, room), strict=True)
    return [{"index": place, "format": format} for group, format in chosen for place in group.places]
