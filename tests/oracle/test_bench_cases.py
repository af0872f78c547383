"""The benchmark's own checks pass at small sizes, so that a run on a GPU is not lost to a wrong case."""

from functools import partial
from unittest import mock

import attention_cases
import lookup_cases
import matmul_cases
import memory_cases
import sequence_cases
import training_cases
import transformer
from checks import Case


class BenchCases(Case):
    def check(self, make, *arguments):
        with mock.patch("transformer_case.MOST_COPIES", 1):
            work = make(*arguments)
            self.assertLessEqual(transformer.worst_error(work), work.tolerance or transformer.TOLERANCE)

    def test_those_that_move_memory(self):
        for recipe in (*memory_cases.RECIPES, *lookup_cases.RECIPES):
            with self.subTest(recipe.kernel, settings=recipe.settings):
                self.check(memory_cases.make, recipe, 2 if recipe.length > 100_000 else 64)

    def test_packed_and_sparse_attention(self):
        for kv_format in attention_cases.ROW_BYTES:
            self.check(attention_cases.packed_forward, 1, 32, kv_format)
        self.check(attention_cases.sparse_index, 256, 20, 10)

    def test_dense_products_and_training(self):
        for case in (*matmul_cases.cases(64), *training_cases.cases(1024)):
            with self.subTest(case.kernel):
                self.check(case.make)

    def test_sequences(self):
        limits = {"B": 2, "H": 2, "L": 256, "Hk": 1, "Hv": 2, "D": 8}
        for case in sequence_cases.cases():
            with self.subTest(case.kernel, shape=case.shape):
                shape = {name: min(size, limits.get(name, size)) for name, size in case.shape.items()}
                self.check(partial(case.make, **shape))
