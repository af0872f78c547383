"""Times the families other than quantization in bf16, beside PyTorch in the same run.

Needs PyTorch and the quixicore package. FlashInfer and flash-linear-attention are timed too if they are
installed. Writes run.json and results.jsonl, which
`scripts/bench --baseline FOLDER` merges into the baseline.
"""

import argparse
import json
from pathlib import Path

import torch
from quixicore import Error

from bench.families import attention, lookup, matmul, memory, paged_attention, sequence, serving, training
from bench.families.case import Case, Work
from bench.method.timing import Measurement, start_run, time_launches
from bench.reports.baseline import Record
from bench.reports.figures import RATES

# What is expected comes from PyTorch in f32.
TOLERANCE = 1e-2


def errors(work: Work) -> tuple[float, float]:
    """The largest of any row, relative, and of any element, after one run."""
    work.calls[0].run()
    actual, expected = (part.float().flatten(0, -2) for part in work.results())
    relative = (actual - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)
    return float(relative.max()), float((actual - expected).abs().max())


def measure(work: Work, row: Measurement) -> None:
    relative, absolute = errors(work)
    row.set_error(relative, absolute)
    if not relative <= (work.tolerance or TOLERANCE):
        raise RuntimeError(f"a row has a relative error of {relative:.3g}")
    copies, rests = len(work.calls), work.flops > 0
    row.timing = time_launches(lambda index: work.calls[index % copies].run(), copies, rests)
    row.bytes, row.flops = work.bytes, work.flops
    for name, launch in work.references.items():
        try:
            launch(0)  # A library may set itself up in its first call, which cannot be captured.
        except Exception as refusal:
            row.notes = f"{name} did not run: {refusal}"[:200]
            continue
        row.baselines |= {name: time_launches(launch, copies, rests)}


def run_case(case: Case) -> str:
    row, variant = Measurement(case.kernel, "bf16"), case.settings
    try:
        work = case.make()
        variant = f"{work.calls[0].variant} {case.settings}".strip()
        measure(work, row)
    except (Error, RuntimeError) as error:
        row.stop(True, str(error)[:500])
    return row.json(variant, list(case.shape.items()))


def summary(row: Record) -> str:
    title = f"{row['kernel']} {row['variant']} " + " ".join(f"{name}={n}" for name, n in row["shape"].items())
    if row["status"] != "ok":
        return f"{title}: FAILED: {row['notes']}"
    rates = [f"{row[key] / per:.0f} {unit}" for key, per, unit in RATES if key in row]
    speedups = [f"{each['speedup']:.2f}x {name}" for name, each in row.get("baselines", {}).items()]
    return f"{title}: " + ", ".join([f"{1e3 * row['target_ms']:.1f} us", *rates, *speedups])


def main() -> None:
    cases = [*memory.cases(), *lookup.cases(), *paged_attention.cases(), *attention.cases()]
    cases += [*serving.cases(), *matmul.cases(), *sequence.cases(), *training.cases()]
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
    failed = False
    with start_run(arguments.out) as results:
        for case in cases:
            if arguments.op and case.kernel not in arguments.op:
                continue
            line = run_case(case)
            results.write(line)
            row = json.loads(line)
            failed = failed or row["status"] != "ok"
            print(summary(row), flush=True)
    parser.exit(failed)


if __name__ == "__main__":
    main()
