"""The benchmark's files, table and refusals on the CPU kernels. Takes the path of quixi-bench."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import unittest
from datetime import datetime
from pathlib import Path
from typing import Any

BENCH = Path(sys.argv.pop(1)).resolve()
ROOT = Path(__file__).resolve().parents[2]
os.environ["PYTHONPATH"] = str(ROOT)

Record = dict[str, Any]


def read_rows(folder: Path) -> list[Record]:
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


class InScratchFolder(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def execute(self, command: list[str], status: int) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def bench(self, options: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        return self.execute([str(BENCH), "--device", "cpu", *options.split()], status)

    def rows(self, options: str, status: int = 0) -> list[Record]:
        results: list[Record] = json.loads(self.bench(f"--json --iters 2 {options}", status).stdout)[
            "results"
        ]
        return results


class Benchmark(InScratchFolder):
    def test_writes_the_contracts_files(self) -> None:
        printed = self.bench("--preset quick").stdout
        (folder,) = self.folder.glob("bench/results/????-??-??/*")
        self.assertEqual(
            {path.name for path in folder.iterdir()}, {"run.json", "results.jsonl", "summary.md"}
        )
        self.assertEqual((folder / "summary.md").read_text(), printed)
        self.assertIn("CPU kernels", printed)

        run = json.loads((folder / "run.json").read_text())
        fixed = {"schema": 1, "backend": "cuda", "repo": "quixicore-cuda/quixicore-cuda", "contract": "v0.1"}
        self.assertEqual({key: run[key] for key in fixed}, fixed)
        self.assertRegex(run["git"], r"^([0-9a-f]{7,}(-dirty)?|unknown)$")
        self.assertEqual(
            str(datetime.strptime(run["timestamp"], "%Y-%m-%dT%H:%M:%SZ").date()), folder.parent.name
        )
        for key in ("warmup", "iters", "os", "arch", "device"):
            self.assertTrue(run[key], key)

        rows = read_rows(folder)
        self.assertEqual([row["format"] for row in rows], run["formats"])
        for row in rows:
            self.assertEqual((row["schema"], row["kernel"], row["status"]), (1, "qgemm", "ok"))
            self.assertEqual((row["shape"], row["dtype"]), ({"M": 1, "N": 512, "K": 512}, "f16"))
            self.assertTrue(row["variant"] and row["check_passed"])
            self.assertTrue(0 < row["max_rel_err"] <= 2e-3)
            self.assertTrue(0 < row["target_p20_ms"] <= row["target_ms"] <= row["target_p80_ms"])
            self.assertGreaterEqual(row["target_cv"], 0)
            self.assertAlmostEqual(row["gflops"] * row["target_ms"], 2 * 512 * 512 / 1e6)
            floor = row["baselines"]["read_floor"]
            self.assertAlmostEqual(floor["speedup"], floor["ms"] / row["target_ms"])

    def test_the_table_holds_the_times_and_their_geometric_means(self) -> None:
        table = self.bench("--format Q4_0 -m 70 --dtype bf16 --shape 400x256,33x544 --out here").stdout
        (line,) = [line for line in table.splitlines() if line.startswith("| q4_0")]
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        self.assertEqual(cells[:3], ["q4_0", "bf16", "70"])
        rows = read_rows(self.folder / "here")
        times = [1e3 * row["target_ms"] for row in rows]
        for cell, time in zip(cells[3:6], [*times, math.sqrt(math.prod(times))], strict=True):
            self.assertAlmostEqual(float(cell), time, delta=0.06)
        ratio = math.sqrt(math.prod(row["baselines"]["read_floor"]["speedup"] for row in rows))
        self.assertAlmostEqual(float(cells[6]), ratio, delta=0.0006)

    def test_times_each_value_of_an_attribute(self) -> None:
        rows = self.rows("--preset quick --format q8_0 --set activation=none --set activation=gelu_tanh")
        self.assertEqual([row["status"] for row in rows], ["ok", "ok"])
        self.assertEqual(
            [row["variant"].split()[-1] for row in rows], ["activation=none", "activation=gelu_tanh"]
        )

    def test_times_conversions_beside_a_copy(self) -> None:
        rows = self.rows(
            "--op dequantize,quantize,prepare,unprepare --format q4_0,q6_K --dtype f16 --shape 401x256"
        )
        kernels = ["dequantize", "dequantize", "quantize", "prepare", "unprepare"]
        self.assertEqual([row["kernel"] for row in rows], 2 * kernels)
        self.assertNotEqual(rows[0]["variant"], rows[1]["variant"])
        for row in rows:
            self.assertTrue(
                row["check_passed"] and row["gbps"] > 0 and row["baselines"]["copy"]["ms"] > 0, row
            )

    def test_times_the_other_matmuls_beside_qgemm(self) -> None:
        kernels = ["qgemm_glu", "qgemm_multi", "qgemm_select", "moe_grouped_qgemm", "moe_grouped_qswiglu"]
        rows = self.rows(f"--preset quick -m 3 --format q4_0,fp8_raw --op {','.join(kernels)}")
        self.assertEqual([row["kernel"] for row in rows], 2 * kernels)
        for row in rows:
            self.assertTrue(row["check_passed"], row)
            self.assertEqual(set(row["baselines"]), {"qgemm", "read_floor"})
            self.assertEqual("E" in row["shape"], row["kernel"].startswith("moe_"))

    def test_a_sweep_lists_each_m_that_is_slower_than_a_larger_one(self) -> None:
        printed = self.bench("--preset sweep --format q8_0 --shape 32x32 --out here").stdout
        times = {row["shape"]["M"]: row["target_ms"] for row in read_rows(self.folder / "here")}
        slow = [m for m in times if any(more > m and times[m] > 1.1 * times[more] for more in times)]
        self.assertEqual((len(times), max(times)), (29, 4096))
        self.assertIn("slower than a larger", printed)
        self.assertEqual([int(m) for m in re.findall(r": M=(\d+) takes", printed)], slow)

    def test_times_integer_products_in_the_formats_that_have_them(self) -> None:
        rows = self.rows("--op qgemm_int -m 3 --dtype f16 --shape 100x256")
        self.assertEqual([(row["format"], row["status"]) for row in rows], [("int8", "ok"), ("bitnet", "ok")])
        (row,) = self.rows("--op qgemm_int --format int8 -m 70 --dtype f32 --shape 100x250")
        self.assertLess(row["max_rel_err"], 1e-5)

    def test_times_act_quant_beside_a_copy(self) -> None:
        rows = self.rows("--op act_quant --preset quick --set code_dtype=i8 --set code_dtype=e4m3")
        self.assertEqual([row["format"] for row in rows], ["i8", "e4m3"])
        rows += self.rows("--op act_quant --preset quick --set granularity=group --set asymmetric=true")
        for row in rows:
            self.assertEqual((row["status"], list(row["baselines"])), ("ok", ["copy"]))

    def test_times_the_checks_of_a_run(self) -> None:
        (row,) = self.rows("--op overhead --format q4_0")
        self.assertEqual((row["kernel"], row["shape"]["M"], row["status"]), ("qgemm_enqueue", 0, "ok"))

    def test_a_case_that_cannot_be_planned_is_skipped_with_the_reason(self) -> None:
        timed, skipped = self.rows("--preset quick --format q4_0,q4_K --shape 64x544")
        self.assertEqual((timed["status"], skipped["status"]), ("ok", "skip"))
        self.assertIn("block length 256", skipped["skip_reason"])
        self.assertNotIn("target_ms", skipped)

    def test_fails_when_nothing_can_be_timed(self) -> None:
        (row,) = self.rows("--preset quick --format q4_0 --set colour=red", status=1)
        self.assertIn("colour", row["skip_reason"])

    def test_fails_at_once_when_it_cannot_write(self) -> None:
        (self.folder / "file").touch()
        done = self.bench("--out file/below", status=1)
        self.assertIn("file/below", done.stderr)
        self.assertEqual(done.stdout, "")

    def test_bad_usage_is_named(self) -> None:
        for options, named in {
            "--format q4_9": "q4_9",
            "--shape 4096": "4096",
            "--shape 0x256": "0x256",
            "-m 1,,2": "-m",
            "-m 99999999999999999999": "99999999999999999999",
            "--dtype i8": "i8",
            "--op sort": "sort",
            "--preset huge": "huge",
            "--set variant": "NAME=VALUE",
            "--iters 0": "--iters",
            "--fast": "--fast",
            "stray": "positional",
        }.items():
            with self.subTest(options):
                self.assertIn(named, self.bench(options, status=2).stderr)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_help_shows_examples(self) -> None:
        self.assertTrue(re.search(r"^  quixi bench --", self.bench("--help").stdout, re.MULTILINE))


class Baselines(InScratchFolder):
    def save(self, commit: str, rows: list[Record], status: int = 0) -> Path:
        run = {"backend": "cuda", "device": "NVIDIA H100 (80GB) HBM3", "arch": "sm90", "git": commit}
        good = {
            "kernel": "qgemm",
            "variant": "v",
            "shape": {},
            "status": "ok",
            "check_passed": True,
            "target_cv": 0,
        }
        (self.folder / "run.json").write_text(json.dumps(run))
        (self.folder / "results.jsonl").write_text("".join(json.dumps(good | row) + "\n" for row in rows))
        self.execute([sys.executable, "-Bm", "bench.reports.baseline", "--into", "kept", "."], status)
        return self.folder / "kept" / "cuda-nvidia-h100-80gb-hbm3-sm90"

    def test_keeps_only_checked_quiet_rows(self) -> None:
        rows: list[Record] = [
            {"format": "quiet"},
            {"format": "noisy", "target_cv": 0.3},
            {"format": "unchecked", "check_passed": False},
            {"format": "skipped", "status": "skip"},
        ]
        self.assertEqual([row["format"] for row in read_rows(self.save("aaa", rows))], ["quiet"])

    def test_a_later_run_replaces_its_rows_and_dates_the_others(self) -> None:
        self.save("aaa", [{"format": "old", "target_ms": 1}, {"format": "both", "target_ms": 2}])
        folder = self.save("bbb", [{"format": "both", "target_ms": 3}])
        found = [(row["format"], row["target_ms"], row.get("notes")) for row in read_rows(folder)]
        self.assertEqual(found, [("old", 1, "measured at aaa"), ("both", 3, None)])
        self.assertEqual(json.loads((folder / "run.json").read_text())["git"], "bbb")

    def test_settings_and_peers_set_rows_apart_but_the_code_path_does_not(self) -> None:
        others: list[Record] = [{"variant": "tile variant=tile"}, {"variant": "rival", "peer": "rival"}]
        self.save("aaa", [{"variant": "stream"}, *others])
        kept = [row["variant"] for row in read_rows(self.save("aaa", [{"variant": "tile variant=auto"}]))]
        self.assertEqual(kept, ["tile variant=auto", "tile variant=tile", "rival"])

    def test_the_page_gets_means_of_the_four_shapes(self) -> None:
        shapes = {(4096, 4096): 1, (28672, 4096): 4, (4096, 14336): 2, (16384, 16384): 2}
        rows: list[Record] = [
            {
                "format": "q4_0",
                "dtype": "f16",
                "variant": variant,
                "shape": {"M": m, "N": n, "K": k},
                "target_ms": ms * size,
                "weight_gbps": 0.5625 * n * k / (ms * size) / 1e6,
                "quantization_error": 0.08,
                "baselines": {"cublas_f16": {"ms": 0.03 * size}},
            }
            for variant, m, ms in (("v", 32, 0.01), ("v batch_invariant=true", 32, 0.02), ("v", 64, 0.01))
            for (n, k), size in shapes.items()
        ]
        page = self.folder / "measurements.md"
        page.write_text(
            "Kept\n<!-- table:formats -->stale<!-- /table --><!-- table:forced --><!-- /table -->"
        )
        folder = self.save("aaa", rows[:-1])
        self.execute(
            [sys.executable, "-Bm", "bench.reports.plot", str(folder), "--docs", ".", "--tables-only"], 0
        )
        text = page.read_text(encoding="utf-8")
        self.assertTrue(text.startswith("Kept\n") and "stale" not in text)
        self.assertIn("| q4_0 | 4.5 | 0.080 | - | - | 20.0 (3.00) | - |", text)
        self.assertIn("| `batch_invariant=true` | q4_0 | f16 | - | - | 40.0 (1.50) |", text)

    def test_a_run_with_nothing_to_keep_changes_nothing(self) -> None:
        self.assertFalse(self.save("aaa", [{"status": "fail"}], status=1).exists())


if __name__ == "__main__":
    unittest.main()
