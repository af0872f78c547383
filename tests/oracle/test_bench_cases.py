"""The benchmark's own checks pass at small sizes, so that a run on a GPU is not lost to a wrong case."""

from functools import partial
from unittest import mock

from checks import Case

from bench.families import __main__ as benchmark
from bench.families import attention, lookup, matmul, memory, paged_attention, sequence, training


class BenchCases(Case):
    def check(self, make, *arguments):
        with mock.patch("bench.families.case.MOST_COPIES", 1):
            work = make(*arguments)
            self.assertLessEqual(benchmark.errors(work)[0], work.tolerance or benchmark.TOLERANCE)

    def test_those_that_move_memory(self):
        for recipe in (*memory.RECIPES, *lookup.RECIPES):
            with self.subTest(recipe.kernel, settings=recipe.settings):
                self.check(memory.make, recipe, 2 if recipe.length > 100_000 else 64)

    def test_packed_and_sparse_attention(self):
        for kv_format in attention.ROW_BYTES:
            self.check(attention.packed_forward, 1, 32, kv_format)
        for queries in (1, 32):
            self.check(attention.masked, 2, queries, 40, 32)
        self.check(attention.sparse_index, 256, 20, 10)

    def test_decoding(self):
        self.check(paged_attention.with_rope, 2, 32)
        self.check(paged_attention.turboquant, 2, 32, 3, 4)

    def test_prompts(self):
        for make in (attention.latent_prefill, attention.biased):
            self.check(make, 2, 32)
        for kv_format in ("auto", "fp8", *attention.ROW_BYTES):
            self.check(paged_attention.paged, (32, 32), kv_format, 32)

    def test_dense_products_and_training(self):
        for case in (*matmul.cases(64), *training.cases(1024)):
            with self.subTest(case.kernel):
                self.check(case.make)

    def test_sequences(self):
        limits = {"B": 2, "H": 2, "L": 256, "Hk": 1, "Hv": 2, "D": 8}
        for case in sequence.cases():
            with self.subTest(case.kernel, shape=case.shape):
                shape = {name: min(size, limits.get(name, size)) for name, size in case.shape.items()}
                self.check(partial(case.make, **shape))
