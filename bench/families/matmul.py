"""The dense products, beside cuBLAS as PyTorch calls it."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

from bench.families.case import Case, Form, Tensors, Work, normal, work_of


def dense(variant: str, m: int, n: int, k: int) -> Work:
    def arguments() -> Tensors:
        return {"a": normal(m, k), "b": normal(k, n), "y": normal(m, n), "variant": variant}

    def product(t: Tensors) -> torch.Tensor:
        return t["a"] @ t["b"]

    return work_of("dense_gemm", arguments, "y", product, {"cublas": product}, 2 * m * n * k)


def int8(m: int, n: int, k: int) -> Work:
    def arguments() -> Tensors:
        a, b = (torch.randint(-128, 128, (rows, k), dtype=torch.int8) for rows in (m, n))
        return {"a": a, "b": b, "y": torch.empty(m, n, dtype=torch.int32)}

    def expected(t: Tensors) -> torch.Tensor:
        return t["a"].float() @ t["b"].float().T

    peers: dict[str, Form] = {"cublas": lambda t: torch._int_mm(t["a"], t["b"].T)}
    return work_of("int8_gemm", arguments, "y", expected, peers, 2 * m * n * k)


def fp8(variant: str, m: int, n: int, k: int) -> Work:
    def arguments() -> Tensors:
        a, b = (normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
        scales: Tensors = {name: torch.rand(1) + 1 for name in ("scale_a", "scale_b")}
        return scales | {"a": a, "b": b, "y": normal(m, n), "variant": variant}

    def expected(t: Tensors) -> torch.Tensor:
        return t["a"].float() @ t["b"].float().T * t["scale_a"] * t["scale_b"]

    def cublas(t: Tensors) -> torch.Tensor:
        return torch._scaled_mm(t["a"], t["b"].T, t["scale_a"], t["scale_b"], out_dtype=torch.bfloat16)

    return work_of("fp8_scaled_gemm", arguments, "y", expected, {"cublas": cublas}, 2 * m * n * k)


def flux(kernel: str, variant: str, m: int, n: int, k: int) -> Work:
    def arguments() -> Tensors:
        named = {"x": normal(m, k), "w": normal(n, k) / k**0.5, "bias": normal(n), "y": normal(m, n)}
        gated: Tensors = {"gate": normal(n), "residual": normal(m, n)}
        activated: Tensors = {"activation": "gelu_tanh", "variant": variant}
        return named | (activated if kernel == "linear_epilogue" else gated)

    def unfused(t: Tensors) -> torch.Tensor:
        sums = F.linear(t["x"], t["w"], t["bias"])
        return (
            torch.addcmul(t["residual"], sums, t["gate"]) if "gate" in t else F.gelu(sums, approximate="tanh")
        )

    return work_of(kernel, arguments, "y", unfused, {"cublas": unfused}, 2 * m * n * k)


def complex_product(m: int, n: int, k: int) -> Work:
    def arguments() -> Tensors:
        return {"a": normal(2, m, k), "b": normal(2, k, n), "y": normal(2, m, n)}

    def planes(t: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
        (a0, a1), (b0, b1) = t["a"], t["b"]
        return (a0 @ b0).addmm_(a1, b1, alpha=-1), (a0 @ b1).addmm_(a1, b0)

    return work_of(
        "complex_gemm", arguments, "y", lambda t: torch.stack(planes(t)), {"cublas": planes}, 8 * m * n * k
    )


def cases(divisor: int = 1) -> Iterator[Case]:
    """A test divides the sizes, and needs no Hopper."""
    variants = ("auto", "tile_sm90") if divisor == 1 else ("auto",)
    for side in (4096 // divisor, 8192 // divisor):
        shape = dict.fromkeys("MNK", side)
        for kernel, make in (("dense_gemm", dense), ("fp8_scaled_gemm", fp8)):
            for variant in (*variants, "tile_sm80"):
                yield Case(kernel, shape, partial(make, variant, *shape.values()), f"variant={variant}")
        yield Case("int8_gemm", shape, partial(int8, *shape.values()))
        yield Case("complex_gemm", shape, partial(complex_product, *shape.values()))
    shape = {"M": 3072 // divisor, "N": 3072 // divisor, "K": 12288 // divisor}
    for kernel, own in (("linear_epilogue", variants), ("gemm_gate_residual", ("auto",))):
        for variant in own:
            yield Case(kernel, shape, partial(flux, kernel, variant, *shape.values()), f"variant={variant}")
