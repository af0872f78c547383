"""The tests of what hooks into transformers, again with the newest release that the package allows.

Its loader's interfaces change between minor releases, and the other tests run on the oldest.
"""

import os
import sys
import unittest

if not (FOLDER := os.environ.get("QUIXICORE_NEWEST_TRANSFORMERS")):
    raise unittest.SkipTest("QUIXICORE_NEWEST_TRANSFORMERS names no folder; see CONTRIBUTING.md")
sys.path.insert(0, FOLDER)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [FOLDER, os.environ.get("PYTHONPATH")]))


def load_tests(loader, *_):
    import transformers

    assert transformers.__file__.startswith(FOLDER), transformers.__file__
    names = ("quantizer", "loading", "gguf_models", "gguf_tokenizer", "version1", "peft")
    return loader.loadTestsFromNames(f"test_{name}" for name in names)
