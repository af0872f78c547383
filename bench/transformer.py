"""Times the families other than quantization in bf16, beside PyTorch in the same run.

Needs PyTorch and a build with CUDA. FlashInfer and flash-linear-attention are timed too if they are
installed. Writes run.json and results.jsonl, which
`scripts/bench --baseline FOLDER` merges into the baseline.
"""

import argparse
import json
from pathlib import Path

import attention_cases
import lookup_cases
import matmul_cases
import memory_cases
import sequence_cases
import serving_cases
import torch
import training_cases
from baseline import Record
from binding import Refused
from figures import RATES
from graph_timing import describe_run, time_launches
from transformer_case import Case, Work

# What is expected comes from PyTorch in f32.
TOLERANCE = 1e-2


def worst_error(work: Work) -> float:
    """Of any row, after one run."""
    work.calls[0].run()
    actual, expected = (part.float().flatten(0, -2) for part in work.results())
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)).max())


def measure(work: Work) -> Record:
    error = worst_error(work)
    if not error <= (work.tolerance or TOLERANCE):
        return {
            "status": "fail",
            "check_passed": False,
            "notes": f"a row has a relative error of {error:.3g}",
        }
    copies, rests = len(work.calls), work.flops > 0
    row = time_launches(lambda index: work.calls[index % copies].run(), copies, rests)
    row |= {"status": "ok", "check_passed": True, "max_rel_err": error, "baselines": {}}
    rates = {"gbps": work.bytes, "gflops": work.flops}
    row |= {key: amount / row["target_ms"] / 1e6 for key, amount in rates.items() if amount}
    for name, launch in work.references.items():
        try:
            launch(0)  # A library may set itself up in its first call, which cannot be captured.
        except Exception as refusal:
            row["notes"] = f"{name} did not run: {refusal}"[:200]
            continue
        ms = time_launches(launch, copies, rests)["target_ms"]
        row["baselines"][name] = {"ms": ms, "speedup": ms / row["target_ms"]}
    return row


def run_case(case: Case) -> Record:
    row = {"schema": 1, "kernel": case.kernel, "variant": case.settings, "shape": case.shape, "dtype": "bf16"}
    try:
        work = case.make()
        return row | measure(work) | {"variant": f"{work.calls[0].variant()} {case.settings}".strip()}
    except (Refused, RuntimeError) as error:
        return row | {"status": "fail", "notes": str(error)[:500]}


def summary(row: Record) -> str:
    title = f"{row['kernel']} {row['variant']} " + " ".join(f"{name}={n}" for name, n in row["shape"].items())
    if row["status"] != "ok":
        return f"{title}: FAILED: {row['notes']}"
    rates = [f"{row[key] / per:.0f} {unit}" for key, per, unit in RATES if key in row]
    speedups = [f"{each['speedup']:.2f}x {name}" for name, each in row["baselines"].items()]
    return f"{title}: " + ", ".join([f"{1e3 * row['target_ms']:.1f} us", *rates, *speedups])


def main() -> None:
    cases = [*memory_cases.cases(), *lookup_cases.cases(), *attention_cases.cases(), *serving_cases.cases()]
    cases += [*matmul_cases.cases(), *sequence_cases.cases(), *training_cases.cases()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--op", action="append", choices=sorted({case.kernel for case in cases}), help="default: all"
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for the two files")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no GPU\n")
    torch.set_default_device("cuda")
    torch.manual_seed(1)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "run.json").write_text(json.dumps(describe_run(), indent=2) + "\n")
    failed = False
    with (arguments.out / "results.jsonl").open("w") as results:
        for case in cases:
            if arguments.op and case.kernel not in arguments.op:
                continue
            row = run_case(case)
            failed = failed or row["status"] != "ok"
            print(json.dumps(row), file=results, flush=True)
            print(summary(row), flush=True)
    parser.exit(failed)


if __name__ == "__main__":
    main()
