"""Fails if a kernel, or a part of the matmul, was never launched. Usage: unlaunched.py PLUGINS SIMULATED

It reads and then removes the lists that the simulator's other tests left.
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

KERNEL = r"__global__ void\s+(?:__launch_bounds__\((?:[^()]|\([^()]*\))*\)\s*)?(\w+)\("
PART = r"^(?:class|struct) (\w*(?:Mainloop|Scheduler|Epilogue|Stages)|Mma\w+|Wgmma)\b"
ALIAS = r">\nusing (\w+) = (\w+)<"
AFTER_CUBLASLT = {"check_scales"}  # The simulator has no cuBLASLt.


def launched_names(folder):
    offsets = defaultdict(set)
    for path in folder.glob("*.launches"):
        for line in path.read_text().splitlines():
            offset, library = line.split(" ", 1)
            offsets[library].add(int(offset))
        path.unlink()
    names = set()
    for library, own in offsets.items():
        for line in subprocess.check_output(["nm", "-C", "--defined-only", library], text=True).splitlines():
            if int(line.split()[0], 16) in own:
                names |= set(re.findall(r"\w+", line))
    return names


def main(plugins, folder):
    texts = {path: path.read_text() for path in plugins.rglob("*.cu*")}
    kernels = {name for text in texts.values() for name in re.findall(KERNEL, text)}
    parts = {
        name for path, text in texts.items() if "qgemm" in path.parts for name in re.findall(PART, text, re.M)
    }
    launched = launched_names(folder)
    # A symbol names a template's alias, not the template.
    launched |= {
        part for text in texts.values() for alias, part in re.findall(ALIAS, text) if alias in launched
    }
    missing = sorted((kernels | parts) - launched - AFTER_CUBLASLT)
    print(f"Of {len(kernels)} kernels and {len(parts)} parts, these never ran: {missing}")
    return 1 if missing or not kernels or not parts else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
