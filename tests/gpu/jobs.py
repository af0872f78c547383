"""The GPU tests, cut into commands that can run side by side."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
HARNESS_CASE = "every kernel agrees with the reference*"


@dataclass
class Job:
    name: str
    command: list


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def list_operations(build):
    return [each["name"] for each in json.loads(output_of(build / "bin/quixi", "list", "ops", "--json"))]


def harness_jobs(build, operations):
    command = [build / "bin/test_operations", "--test-suite=gpu", f"--test-case={HARNESS_CASE}"]
    return [Job(f"harness.{name}", [*command, f"--subcase={name}"]) for name in operations]


def doctest_jobs(build):
    jobs = []
    for program in ("operations", "quantization"):
        command = [build / f"bin/test_{program}", "--test-suite=gpu,gpu_data"]
        command.append(f"--test-case-exclude={HARNESS_CASE}")
        for place, title in enumerate(
            re.findall(r"^(?!\[doctest|=).+", output_of(*command, "-ltc"), re.M), 1
        ):
            name = "_".join(re.findall(r"\w+", title.removesuffix("(gpu)")))
            jobs.append(Job(f"{program}.{name}", [*command, f"--first={place}", f"--last={place}"]))
    return jobs


def cases_of(module):
    """Those that start programs are slow, so each gets a process."""
    text = (TESTS / f"python/{module}.py").read_text()
    if "self.quixi(" not in text:
        return [module]
    classes = re.findall(r"^class (\w+)(.*?)(?=^class |\Z)", text, re.M | re.S)
    return [
        f"{module}.{name}.{case}" for name, body in classes for case in re.findall(r"def (test\w+)", body)
    ]


def python_jobs(build):
    oracle = [sys.executable, TESTS / "oracle/run.py", build / "lib/libquixicore.so", "cuda"]
    package = [sys.executable, TESTS / "python/run.py", "cuda"]
    modules = (TESTS / "python/on_both_devices.txt").read_text().split()
    on_gpu = [case for module in modules for case in cases_of(module)]
    on_gpu += ["test_gpu.Torch", "test_gpu.CuPy"]
    return [
        *(
            Job(f"oracle.{file.stem}", [*oracle, file.stem])
            for file in sorted(TESTS.glob("oracle/test_*.py"))
        ),
        *(Job(f"python.{name}", [*package, name]) for name in on_gpu),
    ]


def sanitizer_jobs(build, operations):
    smoke = [build / "bin/test_operations", "--test-suite=gpu_smoke"]
    return [
        Job(
            f"{tool}.{name}",
            ["compute-sanitizer", "--tool", tool, "--error-exitcode=1", *smoke, f"--subcase={name}"],
        )
        for tool in ("memcheck", "racecheck")
        for name in operations
    ]


def all_jobs(build):
    operations = list_operations(build)
    return [
        *harness_jobs(build, operations),
        *doctest_jobs(build),
        *python_jobs(build),
        *sanitizer_jobs(build, operations),
    ]
