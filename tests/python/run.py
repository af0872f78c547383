"""Tests the package that `import quixicore` finds, and its command. Usage: run.py cpu|cuda TEST..."""

import os
import sys
import unittest
from importlib.util import find_spec

SKIPPED = 77


def main():
    os.environ["QUIXICORE_DEVICE"], *names = sys.argv[1:]
    if missing := [name for name in ("torch", "transformers", "gguf", "quixicore") if not find_spec(name)]:
        print(f"skipped: {sys.executable} has no {', '.join(missing)}; see CONTRIBUTING.md")
        return SKIPPED
    import torch

    if sys.argv[1] == "cuda" and not torch.cuda.is_available():
        print("skipped: PyTorch finds no GPU")
        return SKIPPED
    try:
        tests = unittest.defaultTestLoader.loadTestsFromNames(names)
    except unittest.SkipTest as reason:
        print(f"skipped: {reason}")
        return SKIPPED
    result = unittest.TextTestRunner().run(tests)
    for test, reason in result.skipped:
        print(f"skipped {test}: {reason}")
    if not result.wasSuccessful():
        return 1
    return SKIPPED if len(result.skipped) >= result.testsRun else 0


if __name__ == "__main__":
    sys.exit(main())
