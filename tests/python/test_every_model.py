"""A sample of every_model.py's sweep, which changes with the day. QUIXICORE_TEST_SEED repeats one."""

import os
import random
from datetime import date

import every_model
from support import Case

setUpModule = every_model.quietly
SAMPLE = 24


class Sample(Case):
    def test_models_of_any_type(self):
        seed = int(os.environ.get("QUIXICORE_TEST_SEED", date.today().toordinal()))
        checked = 0
        for model_type, kind in random.Random(seed).sample(every_model.CASES, SAMPLE):
            with self.subTest(model_type, kind=kind, QUIXICORE_TEST_SEED=seed):
                try:
                    self.assertGreater(
                        every_model.check(model_type, kind, self.folder / kind / model_type), 0
                    )
                except every_model.Unbuildable as error:
                    self.skipTest(str(error))
                checked += 1
        self.assertGreater(checked, 0.8 * SAMPLE)
