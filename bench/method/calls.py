"""Operations with their arguments bound, for the benchmark and for the tests against PyTorch."""

from typing import Any

import quixicore as qc
import torch

FAULT_INDEX, FAULT_VALUE = 1, 2


def weights_in(packed: torch.Tensor, name: str, cols: int) -> qc.Weights:
    """Over canonical bytes that have a row for each row of weights."""
    return qc.Weights(name, (len(packed), cols), packed)


def packed_weights(dense: torch.Tensor, name: str) -> tuple[qc.Weights, torch.Tensor]:
    """Quantizes and prepares a matrix, or a stack of them. Also gives the values that the result holds."""
    weights = qc.quantize(dense, name)
    decoded = weights.dequantize(dense.dtype)
    if dense.is_cuda:
        torch.cuda.synchronize()  # Later runs promise that no work still writes the weights.
    return weights, decoded


class Call:
    """It is planned at once, so a refusal comes before any run. Arguments that are None are left out."""

    def __init__(self, operation: str, **named: Any) -> None:
        self.named = {name: given for name, given in named.items() if given is not None}
        device = next(given.device for given in named.values() if isinstance(given, torch.Tensor))
        self.status = torch.zeros(1, dtype=torch.int32, device=device)
        self.operation = qc.ops[operation].with_options(
            status=self.status, constant_weights=operation not in ("quantize", "dequantize")
        )
        self.variant: str = self.operation.explain(**self.named)["variant"] or "default"

    def run(self) -> None:
        self.operation(**self.named)
