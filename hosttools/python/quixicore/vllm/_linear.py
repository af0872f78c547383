"""Linear layers, embeddings and heads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from vllm.distributed import tensor_model_parallel_all_gather
from vllm.model_executor.layers.linear import (
    LinearMethodBase,
    RowParallelLinear,
    UnquantizedLinearMethod,
    register_weight_loader_v2_supported_method,
)
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)

from .._act_order import is_same_order
from .._cutting import COLUMNS, ROWS, join, narrow, seams
from .._errors import Error
from .._registry import has_kernel
from .._weights import Weights, in_stored_order
from ..torch._as_tensor import TensorLikeModule
from ..torch._dispatch import Run, as_rows, flat_schema, flatten, operator, unflatten_each
from ..torch._packed import PackedWeight
from . import METHOD
from ._row_map import ZEROS, Piece, RowMap


@operator(f"merged_linear(Tensor x, Tensor? bias, bool constant, {flat_schema('w')}) -> (Tensor y)")
def _merged_linear(run: Run, x: Tensor, bias: Tensor | None, constant: bool, *w: Any) -> Tensor:
    """Each matrix writes its own columns of the result."""
    matrices = unflatten_each(*w)
    y, start = x.new_empty((x.shape[0], sum(each.shape[0] for each in matrices))), 0
    x = as_rows(x)
    for weights in matrices:
        own = slice(start, start + weights.shape[0])
        own_bias = None if bias is None else bias[own]
        run("qgemm", constant, x=x, w=weights, perm=weights.perm, bias=own_bias, y=y[:, own])
        start = own.stop
    return y


def _joined(pieces: Sequence[Piece]) -> list[Weights]:
    """Neighbours become one matrix, and so one launch, if their formats, scales and act-orders allow."""
    matrices = [pieces[0].weights]
    for last in (piece.weights for piece in pieces[1:]):
        try:
            if is_same_order(matrices[-1].perm, last.perm):
                matrices[-1] = join([in_stored_order(matrices[-1]), in_stored_order(last)], ROWS)
                matrices[-1].perm = last.perm
                continue
        except Error:
            pass
        matrices.append(last)
    return matrices


class Matrices(TensorLikeModule):
    """A layer's `weight`: this process's rows and columns of one or more packed matrices."""

    order: Tensor | None

    def __init__(self, rows: RowMap, layer: nn.Module) -> None:
        super().__init__()
        self.shape, self.dtype = rows.shape, rows.dtype
        # vLLM pads a vocabulary with rows of zeros.
        self.padding = int((rows.addresses == ZEROS).flip(0).cumprod(0).sum())
        self.margins = (0, 0)
        self.register_buffer("order", None)
        pieces = list(rows.pieces(rows.addresses[: self.shape[0] - self.padding]))
        matrices = _joined(pieces)
        if any(each.shape[-1] != rows.width for each in matrices):
            if len(pieces) > 1 or not isinstance(layer, RowParallelLinear):
                raise Error("it takes only some columns of packed weights")
            if matrices[0].shape[1] != layer.input_size:
                raise Error(f"it has {layer.input_size} columns, but its weights are {matrices[0]!r}")
            matrices = [self._own_columns(matrices[0], pieces[0].first_column)]
        self.parts = nn.ModuleList(PackedWeight(each, self.dtype) for each in matrices)
        _, names, numbers = zip(*map(flatten, self.parts), strict=True)
        self._names, self._numbers = ",".join(names), [number for each in numbers for number in each]
        self._constant = all(part._constant for part in self.parts)

    def _own_columns(self, whole: Weights, first: int) -> Weights:
        places, last = seams(whole, COLUMNS), first + self.shape[1]
        if whole.perm is None:
            # A block that the cut would divide goes to both sides, and each gives zeros for the other's part.
            start = max(place for place in places if place <= first)
            stop = min(place for place in places if place >= last)
            self.margins = (first - start, stop - last)
        else:
            # With act-order, any stored columns lie all over the input, so they may as well be whole blocks.
            start, stop = (places[(len(places) - 1) * end // whole.shape[1]] for end in (first, last))
            if start == stop:
                raise Error(f"{whole!r} has act-order, and can be cut into only {len(places) - 1} parts")
            self.order = whole.perm[start:stop].clone()
        return narrow(whole, COLUMNS, start, stop)

    @property
    def device(self) -> torch.device:
        return self.parts[0].device

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.order is not None:
            x = tensor_model_parallel_all_gather(x.contiguous())[..., self.order]
        if any(self.margins):
            x = nn.functional.pad(x, self.margins)
        tensors = [tensor for part in self.parts for tensor in flatten(part)[0]]
        y = _merged_linear(as_rows(x), bias, self._constant, tensors, self._names, self._numbers)
        if self.padding:
            y = nn.functional.pad(y, (0, self.padding))
        return y if x.dim() == 2 else y.view(*x.shape[:-1], y.shape[-1])

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        if self.order is not None:
            raise Error("the model reads a layer's weights itself, but act-order spreads them over processes")
        dense = torch.cat([part.dequantize(dtype) for part in self.parts])
        return nn.functional.pad(dense, (-self.margins[0], -self.margins[1], 0, self.padding))

    def repack(self, dense: Tensor) -> None:
        raise Error(f"the weights of a layer of --quantization {METHOD} cannot be changed")


@register_weight_loader_v2_supported_method
class QuixiLinearMethod(LinearMethodBase):
    def create_weights(self, layer: nn.Module, *sizes: Any, **named: Any) -> None:
        """A dense layer's parameter without its memory, so that the model loads it as it would that."""
        with torch.device("meta"):
            _dense_method(layer).create_weights(layer, *sizes, **named)

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        if not isinstance(layer.weight, Matrices):
            raise Error(f"--quantization {METHOD} needs --load-format {METHOD}")

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return layer.weight.multiply(x, bias)

    def embedding(self, layer: nn.Module, ids: Tensor) -> Tensor:
        return layer.weight.parts[0].rows(ids, layer.weight.dtype)


def _dense_method(layer: nn.Module) -> Any:
    is_table = isinstance(layer, VocabParallelEmbedding)
    return UnquantizedEmbeddingMethod() if is_table else UnquantizedLinearMethod()


def _stays_packed(layers: Sequence[nn.Module], rows: RowMap) -> bool:
    if rows.values is not None or rows.addresses[0] == ZEROS:
        return False
    if any(
        isinstance(each, VocabParallelEmbedding) and not isinstance(each, ParallelLMHead) for each in layers
    ):
        # A third party's format may leave the lookup out.
        format, *others = (source.format for source in rows.sources.values())
        if others or not has_kernel(format, "quantized_embedding", rows.device.type):
            return False
    rows.require("qgemm")
    return True


def install_matrices(layers: Sequence[nn.Module], rows: RowMap | None) -> None:
    """The layers share one weight. It has no map if it is that of a layer which vLLM keeps dense."""
    if rows is None:
        weight = layers[0].weight
    elif _stays_packed(layers, rows):
        weight = Matrices(rows, layers[0])
    else:
        weight = nn.Parameter(rows.decoded(), requires_grad=False)
    for layer in layers:
        del layer.weight
        layer.weight = weight
        layer.quant_method = QuixiLinearMethod() if isinstance(weight, Matrices) else _dense_method(layer)
