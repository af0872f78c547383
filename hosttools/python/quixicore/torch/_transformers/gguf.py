"""A GGUF model's settings and tensors, as transformers has them.

The native module has checked every key and tensor against hosttools/model/data/architectures.jsonc.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..._checkpoint import Checkpoint
from ..._cutting import take_rows
from ..._errors import Error
from ..._weights import Weights
from .sources import Source, Sources, sources_of

_NAME = re.compile(r"(?:blk\.(\d+)\.)?([^.]+)(\..+)?")
_LLAMA3_CONTEXT, _LLAMA3_LOW, _LLAMA3_HIGH = 8192, 1.0, 4.0
_LAYERS_OF_GEMMA_27B = 62


def _changed(source: Source, change: Callable[[Any], Any], shape: tuple[int, ...] | None = None) -> Source:
    return replace(source, shape=shape or source.shape, read=lambda: change(source.read()))


def _of_values(
    source: Source, change: Callable[[Tensor], Tensor], shape: tuple[int, ...] | None = None
) -> Source:
    return Source(shape or source.shape, lambda: change(source.dense().float()))


def _rows(source: Source, rows: Tensor) -> Source:
    def take(value: Weights | Tensor) -> Weights | Tensor:
        if not isinstance(value, Weights):
            return value[rows]
        try:
            return take_rows(value, rows.tolist())
        except Error:  # Its scales span rows.
            return value.dequantize()[rows]

    if int(rows.max()) >= source.shape[0]:
        raise Error(f"it has {source.shape[0]} rows, but the metadata calls for {int(rows.max()) + 1}")
    return _changed(source, take, (len(rows), *source.shape[1:]))


def _columns(source: Source, stored: Tensor) -> Source:
    """Column i of the file is the model's column stored[i]. For packed weights that is an act-order."""

    def order(value: Weights | Tensor) -> Weights | Tensor:
        if not isinstance(value, Weights):
            return value[:, stored.argsort()]
        perm = stored if value.perm is None else stored[value.perm]
        return Weights(value.format, value.shape, value.data, value.planes, perm.int())

    return replace(_changed(source, order), columns=stored)


def _transposed(source: Source) -> Source:
    if source.format:
        return replace(source, shape=source.shape[::-1], transposed=True)
    return _changed(source, lambda dense: dense.T, source.shape[::-1])


class GgufModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, found = checkpoint, json.loads(checkpoint._model.architecture())
        self.description, self.settings, self.rope = found["description"], found["settings"], found["rope"]
        self.name, self.spare = found["name"], set(found["spare"])
        self.head_size = self.settings["attention.key_length"]

    def _llama3_divisors(self, factor: float) -> list[float]:
        base, rotary = self.settings["rope.freq_base"], self.settings["rope.dimension_count"]
        turns = (_LLAMA3_CONTEXT / (2 * math.pi * base ** (pair / rotary)) for pair in range(0, rotary, 2))
        kept = (min(max((each - _LLAMA3_LOW) / (_LLAMA3_HIGH - _LLAMA3_LOW), 0), 1) for each in turns)
        return [1 / (share + (1 - share) / factor) for share in kept]

    def _rope_scaling(self) -> dict[str, Any]:
        """As settings, so that a saved model keeps it."""
        divisors, amplitude = self.rope["divisors"], self.rope["amplitude"]
        if self.rope["scaling"] == "yarn" and "rope_freqs.weight" not in self.checkpoint:
            return {
                "rope_type": "yarn",
                "factor": self.rope["factor"],
                "original_max_position_embeddings": self.settings["rope.scaling.original_context_length"],
                "attention_factor": amplitude,
                "truncate": self.settings["rope.scaling.yarn_truncate"],
            }
        if amplitude == 1 and set(divisors) == {1}:
            return {"rope_type": "default"}
        if amplitude == 1 and len(set(divisors)) == 1:
            return {"rope_type": "linear", "factor": divisors[0]}
        pairs = zip(divisors, self._llama3_divisors(max(divisors)), strict=True)
        if amplitude == 1 and all(math.isclose(*pair, rel_tol=1e-5) for pair in pairs):
            return {
                "rope_type": "llama3",
                "factor": round(max(divisors), 4),  # The file has quotients in f32.
                "original_max_position_embeddings": _LLAMA3_CONTEXT,
                "low_freq_factor": _LLAMA3_LOW,
                "high_freq_factor": _LLAMA3_HIGH,
            }
        # This kind takes any divisors.
        any_divisors = {"short_factor": divisors, "long_factor": divisors, "attention_factor": amplitude}
        context = {"factor": 1.0, "original_max_position_embeddings": self.settings["context_length"]}
        return {"rope_type": "longrope"} | any_divisors | context

    def _layer_types(self, marks: Any, marked: str) -> list[str]:
        """`marks` is a list, or the period of which all but the last layer are marked."""
        layers = range(self.settings["block_count"])
        if not isinstance(marks, list):
            marks = [marks == 0 or (layer + 1) % marks != 0 for layer in layers]
        if len(marks) < len(layers):
            raise Error(f"the model lists the kinds of {len(marks)} layers, but has {len(layers)}")
        return [marked if marks[layer] else "full_attention" for layer in layers]

    def config(self) -> dict[str, Any]:
        settings, tokens = self.settings, self.checkpoint.generation_config or {}
        config: dict[str, Any] = {
            name: settings[key] or None for name, key in self.description["config"].items()
        }
        if not settings.get("expert_count"):
            config.pop("num_experts_per_tok", None)
        config |= {
            "model_type": self.description["model_type"],
            "tie_word_embeddings": "output.weight" not in self.checkpoint,
            "bos_token_id": tokens.get("bos_token_id"),
            "eos_token_id": tokens.get("eos_token_id"),
        }
        if "position_embd" in self.description["tensors"]:
            if settings["attention.head_count_kv"] != settings["attention.head_count"]:
                raise Error(f"heads that share their keys are not supported in {self.name}")
            return config
        config["rope_parameters"] = rope = self._rope_scaling() | {"rope_theta": settings["rope.freq_base"]}
        if "num_experts" in config:
            config["norm_topk_prob"] = self.description["renormalizes_experts"]
            config["mlp_only_layers"] = [
                layer
                for layer in range(settings["block_count"])
                if f"blk.{layer}.ffn_down.weight" in self.checkpoint
            ]
        if "attention.sliding_window_pattern" in settings:
            pattern = settings["attention.sliding_window_pattern"] if config["sliding_window"] else 1
            config["layer_types"] = self._layer_types(pattern, "sliding_attention")
            config["sliding_window"] = config["sliding_window"] or settings["context_length"]
        if "rope.freq_base_swa" in settings:
            local = {"rope_type": "default", "rope_theta": settings["rope.freq_base_swa"]}
            config["rope_parameters"] = {"full_attention": rope, "sliding_attention": local}
            # The file does not say, so llama.cpp too goes by the model's size.
            is_27b = settings["block_count"] == _LAYERS_OF_GEMMA_27B
            config["query_pre_attn_scalar"] = (
                config["hidden_size"] // config["num_attention_heads"] if is_27b else self.head_size
            )
        if "ssm.inner_size" in settings:
            marks = settings["attention.recurrent_layers"] or settings["full_attention_interval"]
            config["layer_types"] = self._layer_types(marks, "linear_attention")
            config["linear_value_head_dim"] = settings["ssm.inner_size"] // settings["ssm.time_step_rank"]
            rope["partial_rotary_factor"] = settings["rope.dimension_count"] / self.head_size
            if sections := settings["rope.dimension_sections"]:
                rope |= {"mrope_section": sections[:3], "mrope_interleaved": True}
        elif settings["rope.dimension_count"] != self.head_size:
            raise Error(f"a RoPE that turns only part of each head is not supported in {self.name}")
        return config

    def _value_heads(self, size: int) -> Tensor:
        """The model's place for each of the file's. transformers groups by key head; ggml interleaves."""
        keys, values = self.settings["ssm.group_count"], self.settings["ssm.time_step_rank"]
        return (
            torch.arange(values * size, device="cpu")
            .view(keys, values // keys, size)
            .transpose(0, 1)
            .flatten()
        )

    def _delta_net(self, stem: str, source: Source) -> Source:
        size = self.settings["ssm.inner_size"] // self.settings["ssm.time_step_rank"]
        keys = 2 * self.settings["ssm.group_count"] * self.settings["ssm.state_size"]
        if stem == "ssm_a":
            source = _of_values(source, lambda decay: (-decay).log())
        if self.settings["ssm.group_count"] == self.settings["ssm.time_step_rank"]:
            return source
        if stem in ("attn_qkv", "ssm_conv1d"):
            return _rows(
                source,
                torch.cat([torch.arange(keys, device="cpu"), keys + self._value_heads(size).argsort()]),
            )
        if stem in ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"):
            return _rows(source, self._value_heads(size if stem == "attn_gate" else 1).argsort())
        return _columns(source, self._value_heads(size)) if stem == "ssm_out" else source

    def _undone(self, stem: str, source: Source) -> Source:
        """Takes back what llama.cpp's converter did to the values."""
        if (
            self.description.get("interleaved_rope")
            and stem in ("attn_q", "attn_k")
            and source.shape[0] % self.head_size == 0
        ):
            return _rows(
                source,
                torch.arange(source.shape[0], device="cpu").view(-1, self.head_size // 2, 2).mT.flatten(),
            )
        if self.description.get("norms_hold_one_more") and stem.endswith("_norm") and stem != "ssm_norm":
            return _of_values(source, lambda weight: weight - 1)
        return self._delta_net(stem, source) if "ssm.inner_size" in self.settings else source

    def _tensors(
        self, name: str, source: Source, shapes: Mapping[str, torch.Size]
    ) -> Iterator[tuple[str, Source]]:
        layer, stem, kind = _NAME.fullmatch(name).groups("")  # type: ignore[union-attr]
        modules = self.description["layer" if layer else "tensors"]
        prefix = f"{self.description['blocks']}.{layer}." if layer else ""
        if isinstance(modules[stem], list):
            first = shapes.get(f"{prefix}{modules[modules[stem][0]]}{kind}", [0])[0]
            if not 0 < first < source.shape[0]:
                raise Error("the model has no place for it")
            halves = torch.arange(source.shape[0], device="cpu").tensor_split([first])
            for part, rows in zip(modules[stem], halves, strict=True):
                yield from self._tensors(f"blk.{layer}.{part}{kind}", _rows(source, rows), shapes)
            return
        own, source = prefix + modules[stem], self._undone(stem, source)
        if layer and len(source.shape) == 2 and self.description.get("transposed_layers"):
            source = _transposed(source)
        if len(shapes.get(own, ())) != 1:  # Some vectors are parameters of their own.
            own += kind
        wanted = tuple(shapes.get(own, source.shape))
        if wanted != source.shape and [each for each in wanted if each != 1] == list(source.shape):
            source = _of_values(source, lambda values: values.view(wanted), wanted)
        yield own, source

    def sources(self, shapes: Mapping[str, torch.Size]) -> Sources:
        """shapes: of the model's parameters."""
        found = Sources(has_model_names=True)
        for name, source in sources_of(self.checkpoint).tensors.items():
            try:
                found.tensors.update([] if name in self.spare else self._tensors(name, source, shapes))
            except Error as error:
                raise Error(f"the tensor {name}: {error}") from None
        return found
