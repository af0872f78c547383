"""Checks the kernels against PyTorch in fp64. Usage: run.py cpu|cuda [TEST...]"""

import os
import sys
import unittest
from importlib.util import find_spec
from pathlib import Path

SKIPPED = 77


def main():
    device, *names = sys.argv[1:]
    os.environ["QUIXICORE_DEVICE"] = device
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    if missing := [name for name in ("torch", "quixicore") if not find_spec(name)]:
        print(f"skipped: {sys.executable} has no {', '.join(missing)}; see CONTRIBUTING.md")
        return SKIPPED
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        print("skipped: PyTorch finds no GPU")
        return SKIPPED
    loader = unittest.defaultTestLoader
    tests = loader.loadTestsFromNames(names) if names else loader.discover(str(Path(__file__).parent))
    return 0 if unittest.TextTestRunner().run(tests).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
