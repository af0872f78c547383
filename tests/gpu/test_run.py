"""The runner must never count as passed what did not pass. Usage: test_run.py BUILD"""

import contextlib
import io
import sys
import tempfile
import unittest
from pathlib import Path

from jobs import Job, all_jobs, gpu_operations
from run import SKIPPED, run_all

BUILD = Path(sys.argv.pop(1))


def run(*scripts, limit=60, seconds=60):
    jobs = [Job(f"job{place}", ["sh", "-c", script]) for place, script in enumerate(scripts)]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = run_all(jobs, None, 1, limit, seconds, io.StringIO())
    return status, printed.getvalue().splitlines()


class Runner(unittest.TestCase):
    def test_skipped_tests_are_told_apart(self):
        self.assertEqual(run("true"), (0, ["1 passed"]))
        self.assertEqual(run("exit 77")[0], SKIPPED)
        status, lines = run("true", "exit 77")
        self.assertEqual((status, lines[-1]), (0, "1 passed, 1 skipped"))

    def test_a_failure_shows_its_output_and_stops_nothing(self):
        status, lines = run("echo the cause; kill -ABRT $$", "true")
        self.assertEqual((status, lines[1:]), (1, ["    the cause", "1 failed, 1 passed"]))

    def test_a_hung_test_ends_with_its_children(self):
        status, lines = run("sleep 600 & wait", limit=0.2)
        self.assertEqual((status, lines[-1]), (1, "1 timed out"))

    def test_what_the_time_leaves_out_is_no_pass(self):
        status, lines = run("sleep 600", "true", seconds=2)
        self.assertEqual((status, lines[-1]), (1, "1 not run, 1 timed out"))

    def test_a_timed_test_has_the_machine_to_itself(self):
        with tempfile.TemporaryDirectory() as folder:
            mark = f"{folder}/started"
            timed = Job("timed", ["sh", "-c", f"sleep 0.3; test ! -e {mark}"], runs_alone=True)
            jobs = [Job("other", ["touch", mark]), timed]
            self.assertEqual(run_all(jobs, None, 2, 60, 60, io.StringIO()), 0)
        self.assertTrue(any(job.runs_alone for job in all_jobs(BUILD)))

    @unittest.skipUnless(gpu_operations(BUILD), "the build has no CUDA kernels")
    def test_every_suite_has_jobs_with_distinct_names(self):
        names = [job.name for job in all_jobs(BUILD)]
        self.assertEqual(len(names), len(set(names)))
        self.assertNotIn("harness.recode", names)  # It has only a CPU kernel.
        suites = {"harness", "operations", "quantization", "oracle", "python", "memcheck", "racecheck"}
        suites |= {"bad_data", "bad_data_memcheck", "checkpoint_api"}
        self.assertEqual({name.split(".")[0] for name in names}, suites)


if __name__ == "__main__":
    unittest.main()
