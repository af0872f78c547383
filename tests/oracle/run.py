"""Checks the kernels against PyTorch in fp64. Usage: run.py LIBRARY cpu|cuda|simulated [TEST...]"""

import os
import sys
import unittest
from pathlib import Path

SKIPPED = 77


def main():
    os.environ["QUIXICORE_LIBRARY"], device, *names = sys.argv[1:]
    os.environ["QUIXICORE_DEVICE"] = device
    sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
    try:
        import torch
    except ImportError:
        print(f"skipped: {sys.executable} has no PyTorch; QUIXICORE_TORCH_PYTHON names a Python that has")
        return SKIPPED
    if device == "cuda" and not torch.cuda.is_available():
        print("skipped: PyTorch finds no GPU")
        return SKIPPED
    if device == "simulated":
        import binding

        binding.Device.of = lambda _device: binding.Device(2, 0)  # The simulator's memory is the host's.
    loader = unittest.defaultTestLoader
    tests = loader.loadTestsFromNames(names) if names else loader.discover(str(Path(__file__).parent))
    return 0 if unittest.TextTestRunner().run(tests).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
