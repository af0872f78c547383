"""The benchmark's own checks pass at small sizes, so that a run on a GPU is not lost to a wrong case."""

from unittest import mock

import attention_cases
import lookup_cases
import memory_cases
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
