"""Calling operations by name, on NumPy's and PyTorch's arrays."""

import subprocess
import sys
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import quixicore as qc
import torch
import torch.nn.functional as F
from support import DEVICE, Case, normal


class Calls(Case):
    def test_every_registered_operation_is_there(self):
        names = [each["name"] for each in self.quixi("list", "ops")]
        self.assertEqual(dir(qc.ops), sorted(names))
        for name in names:
            self.assertEqual(getattr(qc.ops, name).name, name)
        self.assertEqual(qc.ops["qgemv"].name, "qgemm")
        self.assertIn("residual: [M, N], in, optional", qc.ops.qgemm.__doc__)

    def test_outputs_are_allocated_or_written_in_place(self):
        x, weight, residual = normal(5, 64), normal(64), normal(5, 64)
        self.assert_close(qc.ops.rms_norm(x=x, weight=weight), F.rms_norm(x, (64,), weight, 1e-6))
        y, total = qc.ops.rms_norm(x=x, weight=weight, residual=residual, residual_out=True, eps=0.5)
        self.assert_close(y, F.rms_norm(x + residual, (64,), weight, 0.5))
        self.assert_same(total, x + residual)
        self.assertIs(qc.ops.rms_norm(x=total, weight=weight, eps=0.5, y=total, residual_out=False), total)
        self.assert_same(total, y)

    def test_a_training_step(self):
        logits, target = normal(6, 40), torch.arange(6, device=DEVICE)
        weight = logits.clone().requires_grad_()
        expected = F.cross_entropy(weight, target, reduction="none")
        loss, lse = qc.ops.cross_entropy(logits=logits, target=target, lse=True)
        self.assert_close(loss, expected)
        grad = qc.ops.cross_entropy_backward(
            logits=logits, target=target, lse=lse, dloss=torch.ones_like(loss)
        )
        m, v = torch.zeros(2, 240, device=DEVICE)
        optimizer = torch.optim.AdamW([weight], lr=0.1, weight_decay=0)
        expected.sum().backward()
        for step in (1, 2):
            qc.ops.adamw(param=logits.view(-1), grad=grad.view(-1), m=m, v=v, lr=0.1, step=step)
            optimizer.step()
            self.assert_close(logits, weight)

    def test_shapes_with_constants_and_transposed_views(self):
        a, b = normal(2, 5, 16), normal(2, 16, 8)
        self.assert_close(qc.ops.dense_gemm(a=b[0].T, b=a[0].T), (a[0] @ b[0]).T)
        self.assert_close(qc.ops.complex_gemm(a=a, b=b)[1], a[0] @ b[1] + a[1] @ b[0])
        o, state = qc.ops.based_attention(q=a[None], k=a[None], v=a[None, ..., :8], state=True)
        self.assertEqual((o.shape, state.shape), ((1, 2, 5, 8), (1, 2, 273, 8)))

    def test_a_plan_is_not_reused_for_other_settings(self):
        x = normal(3, 32)
        for approximate in ("tanh", "erf", "tanh"):
            for part in (x, x[:2], x.half()):
                expected = F.gelu(part.double(), approximate=approximate.replace("erf", "none"))
                self.assert_close(qc.ops.gelu(x=part, approximate=approximate), expected)
        ids, table = torch.tensor([2], dtype=torch.int32, device=DEVICE), normal(3, 8)
        for scale in (2.0, 4.0, np.float32(8), np.int64(16), 1):
            self.assert_same(
                qc.ops.embedding_lookup(ids=ids, table=table, scale=scale), table[2:] * float(scale)
            )

    def test_more_shapes_than_there_are_plans(self):
        x = normal(1100, 8)
        for rows in range(len(x)):
            self.assertEqual(qc.ops.softmax(x=x[:rows]).shape, (rows, 8))
        self.assert_close(qc.ops.softmax(x=x), x.softmax(-1))

    def test_strides_are_honoured_or_refused(self):
        x = normal(6, 64)
        self.assert_close(qc.ops.softmax(x=x[::2, 8:40]), x[::2, 8:40].softmax(-1))
        with self.refused("x.*(stride|contiguous)"):
            qc.ops.softmax(x=x.T)
        with self.refused("x is one value, broadcast"):
            qc.ops.softmax(x=normal(1).expand(100, 100))

    def test_numpy_arrays_are_used_where_they_are(self):
        x = np.random.default_rng(1).normal(size=(4, 32)).astype(np.float16)
        both = np.zeros((4, 64), np.float16)
        x.flags.writeable = False
        qc.ops.softmax(x=x, y=both[:, 32:])
        np.testing.assert_array_equal(both[:, 32:], qc.ops.softmax(x=x))
        self.assert_close(torch.from_numpy(both[:, 32:]), torch.tensor(x).double().softmax(-1))
        with self.refused("y is written, but is read-only"):
            qc.ops.softmax(x=both[:, :32], y=x)

    def test_no_reference_is_kept(self):
        for x in (np.ones((2, 8), np.float32), normal(2, 8)):
            before = sys.getrefcount(x)
            qc.ops.softmax(x=x)
            with self.refused("dtype"):
                qc.ops.softmax(x=x, dtype="f16")
            self.assertEqual(sys.getrefcount(x), before)

    def test_mistakes_are_named(self):
        x = normal(2, 32)
        with self.refused('did you mean "rms_norm"', AttributeError):
            qc.ops.rms_nrom(x=x)
        with self.refused('did you mean "weight"'):
            qc.ops.rms_norm(x=x, wieght=x[0])
        with self.refused("missing weight"):
            qc.ops.rms_norm(x=x)
        with self.refused("x must be a NumPy, PyTorch or CuPy array, not list", TypeError):
            qc.ops.softmax(x=[1.0])
        with self.refused("w must be quixicore.Weights", TypeError):
            qc.ops.qgemm(x=x, w=x)
        with self.refused("f64"):
            qc.ops.softmax(x=x.double())
        with self.refused("no operation takes"):
            qc.ops.softmax(x=x.cfloat())
        with self.refused("x has no memory to use"):
            qc.ops.softmax(x=x.to("meta"))
        with self.refused("no argument is an array"):
            qc.ops.softmax()
        with self.refused("", OverflowError):
            qc.ops.rms_norm(x=x, weight=x[0], eps=1 << 70)
        with self.refused("nothing"):
            qc.ops.softmax.with_options(kernel="nothing")(x=x)

    def test_a_fault_reaches_the_status_word(self):
        status = torch.zeros(1, dtype=torch.int32, device=DEVICE)
        perm = torch.full((8,), 99, dtype=torch.int32, device=DEVICE)
        try:
            qc.ops.permute_cols.with_options(status=status)(x=normal(1, 8), perm=perm)
        except qc.Error:
            self.assertEqual(DEVICE, "cpu")
        self.assertEqual(status.item(), 1)

    def test_threads_do_not_share_scratch_memory(self):
        w, inputs = qc.quantize(normal(256, 512), "q8_0"), [normal(rows, 512) for rows in range(1, 33)]
        with ThreadPoolExecutor(4) as pool:
            for x, y in zip(inputs, pool.map(lambda x: qc.qgemm(x, w), inputs), strict=True):
                self.assert_same(y, qc.qgemm(x, w))

    def test_an_eager_call_takes_under_ten_microseconds(self):
        # The CPU would compute within the call, so there it gets no rows.
        w, x = qc.quantize(normal(32, 32), "q4_0"), normal(int(DEVICE != "cpu"), 32, dtype=torch.float16)
        seconds = min(timeit.repeat(lambda: qc.qgemm(x, w), number=100, repeat=200)) / 100
        print(f"an eager qgemm on the {DEVICE} takes {seconds * 1e6:.1f} us", file=sys.stderr)
        self.assertLess(seconds, 10e-6)

    def test_the_package_needs_no_pytorch(self):
        program = "import quixicore, numpy, sys; quixicore.ops.softmax(x=numpy.ones((1, 4), 'f'));"
        program += "sys.exit('torch' in sys.modules or 'libtorch' in open('/proc/self/maps').read())"
        self.assertEqual(subprocess.run([sys.executable, "-c", program]).returncode, 0)

    def test_pytorch_may_be_imported_afterwards(self):
        self.assertEqual(subprocess.run([sys.executable, "-c", "import quixicore, torch"]).returncode, 0)


class Functions(Case):
    def test_qgemm_takes_weights_or_plain_bytes(self):
        x, bias = normal(2, 3, 64, dtype=torch.bfloat16), normal(48, dtype=torch.bfloat16)
        w = qc.quantize(normal(48, 64) * 0.002, "nvfp4")
        self.assert_close(qc.qgemm(x, w, "nvfp4"), x.float() @ w.dequantize().T)
        plain = qc.quantize(normal(48, 64), "q4_0", prepare=False)
        expected = x.float() @ plain.dequantize().T + bias
        for data in (plain.data, plain.data.flatten()):
            self.assert_close(qc.qgemm(x, data, "Q4_0", bias=bias), expected)
        self.assertEqual(qc.qgemm(x[0, 0], w).shape, (48,))
        for pattern, arguments in {
            "in nvfp4, not q4_0": (w, "q4_0"),
            "format must be given": (plain.data,),
            "rows of 68 bytes": (plain.data, "q8_0"),
            "pack it once": (normal(48, 64), "q4_0"),
        }.items():
            with self.refused(pattern):
                qc.qgemm(x, *arguments)

    def test_lm_head_sample(self):
        w, h = qc.quantize(normal(500, 64), "q8_0"), normal(200, 64)
        logits = h @ w.dequantize().T
        chosen = logits.gather(1, qc.lm_head_sample(h, w).long()[:, None])
        self.assertLess((logits.amax(1, keepdim=True) - chosen).max(), 0.05)
        draws = [qc.lm_head_sample(h, w, temperature=9.0, top_k=3, seed=seed) for seed in (1, 1, 2)]
        self.assert_same(draws[0], draws[1])
        self.assertFalse(torch.equal(draws[0], draws[2]))
        self.assertTrue(
            (logits.gather(1, draws[2].long()[:, None]) > logits.topk(3).values[:, 2:] - 0.05).all()
        )
        with self.refused("need a top_k"):
            qc.lm_head_sample(h, w, temperature=1.0, top_p=0.5)
