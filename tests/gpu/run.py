"""Runs the GPU tests side by side, each in its own process, so that one kernel's fault hides no other's."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path

from jobs import TESTS, all_jobs

SKIPPED = 77
SHOWN_LINES = 12


def run_job(job, environment, limit, deadline):
    """Gives the outcome, the seconds and the output."""
    start = time.monotonic()
    if start >= deadline:
        return "not run", 0, ""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    try:
        process = subprocess.Popen(job.command, env=environment, start_new_session=True, **pipes)
    except OSError as error:
        return "not run", 0, f"{error}\n"
    try:
        output, _ = process.communicate(timeout=min(limit, deadline - start))
        outcome = {0: "passed", SKIPPED: "skipped"}.get(process.returncode, "failed")
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # The sanitizer runs the test as its child.
        outcome, output = "timed out", process.communicate()[0]
    return outcome, time.monotonic() - start, output


def run_all(jobs, environment, workers, limit, seconds, log):
    """Gives the exit status."""
    deadline, outcomes = time.monotonic() + seconds, Counter()
    pool = ThreadPoolExecutor(workers)
    running = {}
    try:
        for job in sorted(jobs, key=lambda job: not job.runs_alone):
            future = pool.submit(run_job, job, environment, limit, deadline)
            running[future] = job
            if job.runs_alone:
                future.result()
        for future in as_completed(running):
            outcome, took, output = future.result()
            outcomes[outcome] += 1
            title = f"{running[future].name}: {outcome}, {took:.1f} s"
            print(f"== {title}\n{output}", file=log, flush=True)
            if outcome != "passed":
                print(title, *output.splitlines()[-SHOWN_LINES:], sep="\n    ", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
    if outcomes.keys() - {"passed", "skipped"}:
        return 1
    return 0 if outcomes["passed"] else SKIPPED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", help="of the names that --list shows, in order; default: all but racecheck's"
    )
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--build", type=Path, default=TESTS.parent / "build")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--limit", type=float, default=600, help="seconds for one test")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="for all; the rest is not run")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="gets every test's output")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    if not (build / "bin/test_operations").exists():
        parser.error(f"{build} has no tests; run scripts/build")
    known, chosen = all_jobs(build), {}
    if not arguments.patterns:
        # racecheck needs a build of its own.
        chosen = {job.name: job for job in known if arguments.list or not job.name.startswith("racecheck.")}
    for pattern in arguments.patterns:
        if not (matches := {job.name: job for job in known if fnmatch(job.name, pattern)}):
            parser.error(f"no test's name matches {pattern}; see --list")
        chosen |= matches
    if arguments.list:
        print(*chosen, sep="\n")
        return 0
    path = os.pathsep.join(filter(None, [str(build / "python"), os.environ.get("PYTHONPATH")]))
    # The tests share the cores, so PyTorch must not take them all in each.
    environment = {"OMP_NUM_THREADS": "2", **os.environ, "PYTHONPATH": path}
    with arguments.log.open("w") as log:
        return run_all(chosen.values(), environment, arguments.jobs, arguments.limit, arguments.seconds, log)


if __name__ == "__main__":
    sys.exit(main())
