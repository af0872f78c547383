"""Makes vLLM find the package as if pip had installed it, and keeps vLLM on this machine. Import it first."""

import atexit
import os
import sys
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path

import tomllib
import transformers
from support import DEVICE, ROOT

if "QUIXICORE_VLLM" in os.environ:
    sys.path.insert(0, os.environ["QUIXICORE_VLLM"])
if not find_spec("vllm"):
    raise unittest.SkipTest("vLLM is not installed; see CONTRIBUTING.md")

PLATFORM = "vllm_on_cpu.Platform"


def platform():
    return PLATFORM


def _add_entry_points(folder):
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    if DEVICE == "cpu":
        groups["vllm.platform_plugins"] = {"cpu_for_tests": f"{__name__}:platform"}
    lines = [
        line
        for group, points in groups.items()
        for line in (f"[{group}]", *(f"{name} = {target}" for name, target in points.items()))
    ]
    (record := folder / "quixicore_tests-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: quixicore-tests\nVersion: 0\n")
    (record / "entry_points.txt").write_text("\n".join(lines))
    sys.path.append(str(folder))


_scratch = tempfile.TemporaryDirectory()
atexit.register(_scratch.cleanup)
_add_entry_points(Path(_scratch.name))
os.environ |= {
    "VLLM_CACHE_ROOT": _scratch.name,
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",  # Or an import of vLLM's may compile a library.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
transformers.logging.disable_progress_bar()
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
