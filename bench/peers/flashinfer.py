"""FlashInfer's kernels as references. Each sets itself up, and so compiles, in its first launch."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from bench.method.timing import Launch

Table = dict[str, torch.Tensor]


def on_first_launch(set_up: Callable[[Any], Launch]) -> dict[str, Launch]:
    @cache
    def ready() -> Launch:
        import flashinfer

        return set_up(flashinfer)

    return {"flashinfer": lambda index: ready()(index)}


def page_lists(table: Table) -> tuple[torch.Tensor, torch.Tensor]:
    """Where each sequence's pages start, and all the pages."""
    used = table["block_table"] >= 0
    return torch.nn.functional.pad(used.sum(1).cumsum(0), (1, 0)).int(), table["block_table"][used]


def scratch() -> torch.Tensor:
    return torch.zeros(256 << 20, dtype=torch.uint8)


def paged_decode(q: torch.Tensor, caches: list[tuple[torch.Tensor, ...]], table: Table) -> dict[str, Launch]:
    def set_up(flashinfer: Any) -> Launch:
        _, page, kv_heads, length = caches[0][0].shape
        last_rows = torch.full((len(q),), page, dtype=torch.int32)
        with torch.device("cpu"):
            wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
                scratch().cuda(), use_tensor_cores=True, backend="fa2"
            )
            sizes = (q.shape[1], kv_heads, length, page)
            wrapper.plan(
                *page_lists(table), last_rows, *sizes, q_data_type=q.dtype, kv_data_type=caches[0][0].dtype
            )
        return lambda index: wrapper.run(q, caches[index % len(caches)])

    return on_first_launch(set_up)


def mla_decode(q: torch.Tensor, caches: list[torch.Tensor], table: Table, scale: float) -> dict[str, Launch]:
    def set_up(flashinfer: Any) -> Launch:
        queries = torch.arange(len(q) + 1).int()
        with torch.device("cpu"):
            wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(scratch().cuda())
            sizes = (q.shape[1], 512, 64, caches[0].shape[1])
            wrapper.plan(
                queries, *page_lists(table), table["seq_lens"], *sizes, False, scale, q.dtype, q.dtype
            )
        return lambda index: wrapper.run(*q.split(512, -1), *caches[index % len(caches)].split(512, -1))

    return on_first_launch(set_up)


def rms_norm(copies: list[Table]) -> dict[str, Launch]:
    def set_up(flashinfer: Any) -> Launch:
        def launch(index: int) -> None:
            own = copies[index % len(copies)]
            if "residual" in own:
                flashinfer.fused_add_rmsnorm(own["x"], own["residual"], own["weight"])
            else:
                flashinfer.rmsnorm(own["x"], own["weight"], out=own["y"])

        return launch

    return on_first_launch(set_up)
