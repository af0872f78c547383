"""Copies the checked, quiet rows of benchmark runs into the baseline of their machine."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

Record = dict[str, Any]

# Tighter than the contract's default of 0.5, which a GPU timed from a graph never comes near.
NOISIEST_CV = 0.10
DEFAULT_SETTINGS = {"variant=auto", "batch_invariant=false", "batch_invariant=0", "kv_format=auto"}


def fingerprint(run: Record) -> str:
    joined = "-".join(run[key] for key in ("backend", "device", "arch"))
    return re.sub(r"[^a-z0-9]+", "-", joined.lower()).strip("-")


def settings_of(row: Record) -> str:
    """What the case asked for beyond the defaults. In `variant` it follows the code path that was taken."""
    asked = [setting for setting in re.split("[ ,]", row["variant"]) if "=" in setting]
    return ",".join(setting for setting in asked if setting not in DEFAULT_SETTINGS)


def identity(row: Record) -> str:
    """Leaves out the code path, so that a case replaces its like when the plan's choice has changed."""
    named = [row.get(key) for key in ("kernel", "peer", "shape", "dtype", "format")]
    return json.dumps([*named, settings_of(row)], sort_keys=True)


def is_trustworthy(row: Record) -> bool:
    return bool(row["status"] == "ok" and row.get("check_passed") and row["target_cv"] <= NOISIEST_CV)


def read_run(folder: Path) -> tuple[Record, list[Record]]:
    run = json.loads((folder / "run.json").read_text())
    return run, [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def note_commit(row: Record, commit: str) -> None:
    notes = row.get("notes", "")
    if "peer" not in row and "measured at " not in notes:
        row["notes"] = f"{notes}; measured at {commit}".removeprefix("; ")


def merge(source: Path, baselines: Path) -> str:
    """New rows replace their like. Others stay, and name their commit once run.json names a later one."""
    run, rows = read_run(source)
    if run.get("preset") == "sweep":
        raise ValueError("a sweep has too few samples to be a baseline")
    kept = [row for row in rows if is_trustworthy(row)]
    if not kept:
        raise ValueError(f"none of its {len(rows)} rows is checked and quiet")

    folder = baselines / fingerprint(run)
    earlier_run, earlier = read_run(folder) if (folder / "run.json").exists() else (run, [])
    if "peer" in run:
        run = earlier_run  # It goes on describing our own kernels.
    if earlier_run["git"] != run["git"]:
        for row in earlier:
            note_commit(row, earlier_run["git"])
    merged = {identity(row): row for row in earlier + kept}.values()
    run["kernels"] = sorted({row["kernel"] for row in merged})
    run["formats"] = sorted({row["format"] for row in merged if "format" in row})

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in merged))
    (folder / "run.json").write_text(json.dumps(run, indent=2) + "\n")
    return f"Kept {len(kept)} of {len(rows)} rows in {folder}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, required=True, help="the folder that holds all baselines")
    parser.add_argument("runs", type=Path, nargs="+", help="folders with run.json and results.jsonl")
    arguments = parser.parse_args()
    for source in arguments.runs:
        try:
            print(merge(source, arguments.into), file=sys.stderr)
        except KeyError as error:
            sys.exit(f"{source}: a record lacks the key {error}")
        except (OSError, TypeError, ValueError) as error:
            sys.exit(f"{source}: {error}")


if __name__ == "__main__":
    main()
