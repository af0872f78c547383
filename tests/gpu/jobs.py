"""The GPU tests, cut into commands that can run side by side."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
HARNESS_CASE = "every kernel agrees with the reference*"
BAD_DATA_CASE = "every kernel shows bad data*"
# For checks that are too slow to take all formats. These have each kind of decoder, and planes.
SAMPLE_FORMATS = ["q4_K", "q8_0", "iq2_s", "nvfp4", "fp8_raw", "bitnet"]
PACKED_PRODUCTS = "qgemm(?!_int)|moe_(grouped_q|choices_q|qgemm|layer|experts$)|quantized_lm"
# Other jobs would slow these down.
TIMED_CASES = {"test_operations.Calls.test_an_eager_call_takes_under_ten_microseconds"}


@dataclass
class Job:
    name: str
    command: list
    runs_alone: bool = False


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def listed(build, subject):
    return json.loads(output_of(build / "bin/quixi", "list", subject, "--json"))


def all_formats(build):
    return [each["name"] for each in listed(build, "formats")]


def gpu_operations(build):
    """A job for any other would check nothing, and pass."""
    return [each["name"] for each in listed(build, "ops") if "cuda" in each["devices"]]


def jobs_by_operation(suite, command, operations, formats, parts):
    """The products of packed weights are the slowest, so their formats are cut into parts."""
    jobs = []
    for name in operations:
        count = parts if re.match(PACKED_PRODUCTS, name) else 1
        for part in range(count):
            setting = "QUIXICORE_TEST_FORMATS=" + " ".join(formats[part::count])
            title = f"{suite}.{name}" + (f".{part}" if count > 1 else "")
            jobs.append(Job(title, ["env", setting, *command, f"--subcase={name}"]))
    return jobs


def harness_jobs(build, operations):
    jobs = []
    for suite, case in (("harness", HARNESS_CASE), ("bad_data", BAD_DATA_CASE)):
        command = [build / "bin/test_operations", "--test-suite=gpu", f"--test-case={case}"]
        jobs += jobs_by_operation(suite, command, operations, all_formats(build), 4)
    return jobs


def doctest_jobs(build):
    jobs = []
    for program in ("checkpoint_api", "operations", "quantization"):
        command = [build / f"bin/test_{program}", "--test-suite=gpu,gpu_data"]
        command.append(f"--test-case-exclude={HARNESS_CASE},{BAD_DATA_CASE}")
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


def python_jobs():
    oracle = [sys.executable, TESTS / "oracle/run.py", "cuda"]
    package = [sys.executable, TESTS / "python/run.py", "cuda"]
    modules = (TESTS / "python/on_both_devices.txt").read_text().split()
    on_gpu = [case for module in modules for case in cases_of(module)]
    on_gpu += ["test_gpu.Torch", "test_gpu.CuPy", "test_peft", "test_offloading", "test_diffusers"]
    on_gpu += ["test_vllm_layers", *cases_of("test_vllm_engine")]
    return [
        *(
            Job(f"oracle.{file.stem}", [*oracle, file.stem])
            for file in sorted(TESTS.glob("oracle/test_*.py"))
        ),
        *(Job(f"python.{name}", [*package, name], name in TIMED_CASES) for name in on_gpu),
    ]


def sanitizer_jobs(build, operations):
    smoke = [build / "bin/test_operations", "--test-suite=gpu_smoke"]
    jobs = []
    # Only our own kernels are checked. Those of cuBLASLt fault when racecheck 2025.3 passes over them.
    for suite, tool, case, formats, skipped in (
        ("memcheck", "memcheck", "every kernel runs*", all_formats(build), ""),
        ("bad_data_memcheck", "memcheck", "bad data leads*", SAMPLE_FORMATS, ""),
        ("racecheck", "racecheck", "every kernel runs*", SAMPLE_FORMATS, "cublaslt"),
    ):
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode=1", "--kernel-name=kns=2qc"]
        command = ["env", f"QUIXICORE_TEST_SKIPPED_VARIANTS={skipped}", *sanitizer, *smoke]
        jobs += jobs_by_operation(suite, [*command, f"--test-case={case}"], operations, formats, 3)
    return jobs


def all_jobs(build):
    operations = gpu_operations(build)
    return [
        *harness_jobs(build, operations),
        *doctest_jobs(build),
        *python_jobs(),
        *sanitizer_jobs(build, operations),
    ]
