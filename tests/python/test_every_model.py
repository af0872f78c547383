"""A sample of every_model.py's sweep, which changes with the day. QUIXICORE_TEST_SEED repeats one."""

import os
import random
import unittest
from datetime import date

import every_model
from support import Case

setUpModule = every_model.quietly
SAMPLE = 24
SEED = int(os.environ.get("QUIXICORE_TEST_SEED", date.today().toordinal()))


class OneType(Case):
    def __init__(self, model_type, kind):
        super().__init__()
        self.model_type, self.kind = model_type, kind

    def __str__(self):
        return f"{self.model_type}, {self.kind} (QUIXICORE_TEST_SEED={SEED})"

    def runTest(self):
        try:
            self.assertGreater(every_model.check(self.model_type, self.kind, self.folder), 0)
        except every_model.Unbuildable as error:
            self.skipTest(str(error))


def sample():
    return unittest.TestSuite(
        OneType(*case) for case in random.Random(SEED).sample(every_model.CASES, SAMPLE)
    )
