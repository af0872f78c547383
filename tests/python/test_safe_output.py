"""quixi quantize streams, and whatever goes wrong it loses nothing and leaves nothing."""

import os
import pty
import resource
import signal
import subprocess

import torch
from support import QUIXI, Case


class SafeOutput(Case):
    def setUp(self):
        super().setUp()
        (self.folder / "out.safetensors").write_text("an earlier result")

    def words(self, source, format="q4_0", out="out.safetensors"):
        return ["quantize", str(source), str(out), "--format", format, "--device", "cpu"]

    def test_peak_memory_follows_the_largest_tensor(self):
        tensor = torch.randn(4096, 4096).bfloat16()
        source = self.save({f"{index}.weight": tensor.clone() for index in range(12)})
        # Through a small shell, since a child's peak starts from its parent's size.
        watch = '"$@" >/dev/null & while grep VmHWM /proc/$!/status; do sleep 0.02; done 2>/dev/null; wait $!'
        lines = subprocess.check_output(
            ["sh", "-c", watch, "sh", QUIXI, *self.words(source)], cwd=self.folder, text=True
        )
        self.assertLess(int(lines.split()[-2]) * 1024, 2.5 * tensor.nbytes)

    def test_a_bad_weight_late_in_the_model(self):
        last = torch.randn(4, 32)
        last[3, 9] = torch.inf
        source = self.save({"a.weight": torch.randn(4, 32), "z.weight": last})
        self.quixi_refuses('tensor "z.weight": .*infinity at row 3, column 9', *self.words(source))
        self.quixi_refuses(
            "row 0 is not finite in f16", *self.words(self.save({"w": torch.full((1, 4), 1e6)}), "f16")
        )

    def test_no_room_for_the_output(self):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        source = self.save({"w": torch.randn(256, 256)})
        self.quixi_refuses(
            r"out.safetensors \(37.\d kB\): cannot write", *self.words(source), preexec_fn=limit_files
        )
        self.quixi_refuses("No space left", *self.words(source, out="/dev/full"))

    def test_the_input_is_never_the_output(self):
        source = self.save({"w": torch.randn(4, 32)}, {})
        (self.folder / "link").symlink_to(source / "model.safetensors")
        for out in ("in/model.safetensors", "in/config.json", "link"):
            self.quixi_refuses("would overwrite the input", *self.words(source, out=out))

    def test_it_shows_a_bar_and_may_be_interrupted(self):
        source = self.save({"a": torch.randn(64, 256), "b": torch.randn(4096, 4096)})
        before = self.contents()
        for interrupt in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            ours, theirs = pty.openpty()
            with subprocess.Popen(
                [QUIXI, *self.words(source, "iq2_xs")], cwd=self.folder, stderr=theirs, env={"TERM": "xterm"}
            ) as process:
                os.close(theirs)
                shown = b""
                while b"[2/2]" not in shown:
                    shown += os.read(ours, 1000)
                process.send_signal(interrupt)
            os.close(ours)
            self.assertRegex(shown.decode(), r"\[\.{20}\] 0%")
            self.assertEqual((process.returncode, self.contents()), (-interrupt, before))
