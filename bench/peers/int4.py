"""Times another library's 4-bit matmul on the GPU, by the method and at the sizes of `quixi bench`.

Needs PyTorch, quixicore and the peer's package: gemlite or humming-kernels. Writes run.json and
results.jsonl, which `scripts/bench --baseline FOLDER` merges into the baseline.
"""

import argparse
import importlib.metadata
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from bench.method.timing import COLD_BYTES, Measurement, start_run, time_launches

Tensors = list[torch.Tensor]
Shape = tuple[int, int]

SHAPES = [(4096, 4096), (28672, 4096), (4096, 14336), (16384, 16384)]
TOKENS = (1, 16, 32, 64, 128, 512, 2048)
GROUP = 128
# The contract's for quantized products. Ours is tighter, but some peers add partial sums in 16 bits.
TOLERANCE = 3e-2
COMPILING_PROCESSES = 14


@dataclass
class Packed:
    """Weights as a peer wants them. `multiply` takes x, and these tensors or copies of them."""

    tensors: Tensors
    multiply: Callable[[torch.Tensor, Tensors], torch.Tensor]


def nibble_pairs(low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    return (low | high << 4).contiguous()


def decode(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return codes.view(*scales.shape, GROUP).to(scales.dtype).sub_(8).mul_(scales[..., None]).flatten(1)


def pack_for_torch(codes: torch.Tensor, scales: torch.Tensor) -> Packed:
    weights = torch._convert_weight_to_int4pack(nibble_pairs(codes[:, 1::2], codes[:, ::2]), 8)
    scales_and_zeros = torch.stack((scales.T, torch.zeros_like(scales.T)), dim=2).contiguous()
    return Packed([weights, scales_and_zeros], lambda x, w: torch._weight_int4pack_mm(x, w[0], GROUP, w[1]))


def pack_for_unfused(codes: torch.Tensor, scales: torch.Tensor) -> Packed:
    def multiply(x: torch.Tensor, w: Tensors) -> torch.Tensor:
        return torch.nn.functional.linear(x, decode(torch.cat((w[0] & 15, w[0] >> 4), dim=1), w[1]))

    return Packed([nibble_pairs(*codes.chunk(2, dim=1)), scales], multiply)


def pack_for_gemlite(codes: torch.Tensor, scales: torch.Tensor) -> Packed:
    import gemlite

    def key(m: int, shape: Shape) -> str:
        return str((m, *shape, GROUP, 8, 104))  # 8 codes in a word; 104 is its number for f16 by 4 bits

    # Its shipped H100 settings stand in for minutes of tuning. A shape that has none borrows the widest's.
    gemlite.load_config(str(Path(gemlite.__file__).parent / "configs" / "h100.json"))
    n, k = codes.shape
    kernel_for = {}
    for kernel, configs in gemlite.core.GEMLITE_TRITON_CONFIG_CACHE.items():
        for m in TOKENS:
            if borrowed := configs.get(key(m, SHAPES[1])):
                configs.setdefault(key(m, (n, k)), borrowed)
                kernel_for[m] = gemlite.core.GEMLITE_MATMUL_TYPES_MAPPING[kernel]

    layer = gemlite.GemLiteLinear(W_nbits=4, group_size=GROUP, in_features=k, out_features=n)
    layer.pack(codes, scales, torch.full_like(scales, 8))
    meta = layer.get_meta_args()
    return Packed(
        layer.get_tensor_args(), lambda x, w: gemlite.forward_functional(x, None, w, meta, kernel_for[len(x)])
    )


def pack_for_humming(codes: torch.Tensor, scales: torch.Tensor) -> Packed:
    from humming.forward import humming_forward
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    n, k = codes.shape
    layer = HummingLayer(
        shape_n=n, shape_k=k, weight_config={"dtype": "int4", "group_size": GROUP}, torch_dtype=scales.dtype
    ).cuda()
    words = nibble_pairs(codes[:, ::2], codes[:, 1::2]).view(torch.int32)
    layer.load_from_tensors({"weight": words, "weight_scale": scales})
    layer.transform()
    parameters = dict(layer.named_parameters())

    def multiply(x: torch.Tensor, w: Tensors) -> torch.Tensor:
        # Its own choice for this M. Given none, it would compile its choices for every M.
        tuning = get_heuristics_config(layer.humming_config, shape_m=len(x))
        named = dict(zip(parameters, w, strict=True))
        return humming_forward(layer.humming_config, x, locks=layer.locks, tuning_config=tuning, **named)

    return Packed(list(parameters.values()), multiply)


@dataclass
class Peer:
    package: str
    pack: Callable[[torch.Tensor, torch.Tensor], Packed]
    dtype: str = "f16"
    tokens: tuple[int, ...] = TOKENS
    compiles: bool = False

    def random(self, rows: int, cols: int) -> torch.Tensor:
        """Normal, and exact in both 16-bit types."""
        values = torch.randn(rows, cols, device="cuda").bfloat16()
        return values.half() if self.dtype == "f16" else values

    def weights(self, n: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        codes = torch.randint(16, (n, k), dtype=torch.uint8, device="cuda")
        return codes, (self.random(n, k // GROUP).abs() + 1) / 512


PEERS = {
    "torch_int4": Peer("torch", pack_for_torch, dtype="bf16", tokens=TOKENS[:5]),
    "torch_unfused": Peer("torch", pack_for_unfused, tokens=(1, 2048)),
    "gemlite": Peer("gemlite", pack_for_gemlite, compiles=True),
    "humming": Peer("humming-kernels", pack_for_humming, compiles=True),
}


def compile_cases(peer: Peer, cases: list[tuple[Shape, int]]) -> None:
    for (n, k), m in cases:
        with suppress(Exception):  # The timed run meets the same failure, and reports it.
            packed = peer.pack(*peer.weights(n, k))
            packed.multiply(peer.random(m, k), packed.tensors)
            torch.cuda.synchronize()
    os._exit(0)  # A peer's idle compiler threads could hold up an ordinary exit.


def compile_in_parallel(peer: Peer, deadline: float) -> None:
    """Fills the peer's cache on disk. It forks, so it must come before any use of CUDA."""
    cases = [(shape, m) for shape in SHAPES for m in peer.tokens]
    workers = [
        multiprocessing.get_context("fork").Process(
            target=compile_cases, args=(peer, cases[first::COMPILING_PROCESSES])
        )
        for first in range(COMPILING_PROCESSES)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
        worker.kill()
        worker.join()


def measure(
    packed: Packed, copies: list[Tensors], x: torch.Tensor, exact_weights: torch.Tensor, row: Measurement
) -> None:
    rows = sorted({0, len(x) // 3, 2 * len(x) // 3, len(x) - 1})
    expected = x[rows].double() @ exact_weights.T
    difference = packed.multiply(x, copies[-1])[rows].double() - expected
    error = (difference.norm(dim=1) / expected.norm(dim=1)).max().item()
    if not error <= TOLERANCE:
        raise ValueError(f"a row of y has a relative error of {error:.3g}; the limit is {TOLERANCE}")
    row.set_error(error, difference.abs().max().item())
    row.timing = time_launches(lambda index: packed.multiply(x, copies[index % len(copies)]), len(copies))
    row.flops = 2 * len(x) * exact_weights.numel()


def skipped(peer: Peer, error: Exception) -> Measurement:
    row = Measurement("qgemm", peer.dtype)
    row.stop(False, f"{type(error).__name__}: {error}"[:2000])
    return row


def check_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError("the time given by --seconds ran out")


def measure_shape(peer: Peer, n: int, k: int, deadline: float) -> Iterator[Measurement]:
    """One result for each of the peer's values of M."""
    try:
        check_time(deadline)
        notes = f"{peer.package} {importlib.metadata.version(peer.package)}"
        codes, scales = peer.weights(n, k)
        exact_weights = decode(codes, scales.double())
        packed = peer.pack(codes, scales)
        count = max(2, COLD_BYTES // sum(tensor.nbytes for tensor in packed.tensors) + 1)
        copies = [[tensor.clone() for tensor in packed.tensors] for _ in range(count)]
    except Exception as error:
        yield from [skipped(peer, error)] * len(peer.tokens)
        return
    for m in peer.tokens:
        try:
            check_time(deadline)
            row = Measurement("qgemm", peer.dtype)
            row.notes = notes
            measure(packed, copies, peer.random(m, k), exact_weights, row)
            yield row
        except Exception as error:
            yield skipped(peer, error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", choices=PEERS, required=True)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the two files")
    parser.add_argument("--seconds", type=float, default=60, help="no case starts after this (default: 60)")
    arguments = parser.parse_args()
    name, peer, start = arguments.peer, PEERS[arguments.peer], time.monotonic()

    torch.set_grad_enabled(False)
    if peer.compiles:
        compile_in_parallel(peer, start + 0.6 * arguments.seconds)
    if not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no GPU\n")
    torch.manual_seed(1)
    with start_run(arguments.out, name) as results:
        for n, k in SHAPES:
            for m, row in zip(peer.tokens, measure_shape(peer, n, k, start + arguments.seconds), strict=True):
                row.peer, row.format = name, "int4_g128"
                results.write(row.json(name, [("M", m), ("N", n), ("K", k)]))
                outcome = f"{1e3 * row.timing.median_ms:.1f} us" if row.timing.median_ms else row.notes
                print(
                    f"[{time.monotonic() - start:3.0f} s] {name} {n}x{k} M={m}: {outcome[:200]}", flush=True
                )


if __name__ == "__main__":
    main()
