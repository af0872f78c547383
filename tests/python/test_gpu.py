"""What only a real GPU can show."""

import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import models
import quixicore as qc
import quixicore.torch as qt
import torch
import transformers
from support import Case, normal


def layer():
    return (
        qt.QuantLinear.from_linear(torch.nn.Linear(4096, 512), "nvfp4")
        .to("cuda", torch.float16)
        .requires_grad_(False)
    )


class Torch(Case):
    def test_a_module_moves_between_devices(self):
        on_gpu, x = layer(), normal(3, 4096, dtype=torch.float16)
        y = on_gpu(x)
        self.assert_close(y, on_gpu.cpu()(x.cpu()))
        self.assert_same(on_gpu.cuda()(x), y)

    def test_work_follows_the_current_stream(self):
        linear, x = layer(), normal(3, 4096, dtype=torch.float16)
        expected, late = linear(x), torch.zeros_like(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            y = linear(late.copy_(x))
        torch.cuda.synchronize()
        self.assert_same(y, expected)

    def test_a_graph_replays_with_new_inputs(self):
        linear, x = layer(), normal(3, 4096, dtype=torch.float16)
        linear(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = linear(x)
        qc.release_workspaces()
        x.normal_()
        graph.replay()
        self.assert_same(y, linear(x))

    def test_two_threads_on_the_per_thread_stream(self):
        w, xs = qc.quantize(normal(4096, 4096), "q4_0"), normal(2, 512, 4096)
        ys, start = normal(2, 20, 512, 4096), threading.Barrier(2)
        torch.cuda.synchronize()

        def work(index):
            with torch.cuda.stream(torch.cuda.ExternalStream(2)):
                qc.qgemm(xs[index], w, y=ys[index, 0])
                start.wait(60)
                torch.cuda._sleep(200_000_000)  # Both queues fill before either runs.
                for y in ys[index]:
                    qc.qgemm(xs[index], w, y=y)
                start.wait(60)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, range(2)))
        torch.cuda.synchronize()
        for x, own in zip(xs, ys, strict=True):
            self.assert_same(own, qc.qgemm(x, w).expand_as(own))

    def test_weights_that_were_just_written_are_read_whole(self):
        linear, x = layer(), normal(3, 4096, dtype=torch.float16)
        for other in [layer() for _ in range(5)]:
            state = other.state_dict()
            torch.cuda._sleep(10_000_000)
            linear.load_state_dict(state)
            self.assertTrue(linear.weight.operand(x.device)[1])
            self.assert_same(linear(x), other(x))

    def test_generate_compiles_without_a_graph_break(self):
        model = qt.quantize_model(models.seeded("llama").to("cuda", torch.float16), "q4_K")
        ids, settings = torch.tensor([[5, 6, 7]], device="cuda"), {"min_new_tokens": 8, "max_new_tokens": 8}
        whole = {
            "cache_implementation": "static",
            "compile_config": transformers.CompileConfig(fullgraph=True),
        }
        tokens = model.generate(ids, **settings, **whole)
        self.assertTrue(hasattr(model, "_compiled_call"))
        logits = model(tokens[:, :-1]).logits[0, 2:].float()
        logits[:, 2] = -torch.inf  # min_new_tokens holds the end token back.
        self.assertLess((logits.amax(1) - logits.gather(1, tokens[0, 3:, None])[:, 0]).max(), 0.03)

    def test_inductor_captures_graphs(self):
        linear = layer()
        compiled = torch.compile(linear, mode="reduce-overhead", fullgraph=True)
        for _ in range(4):
            x = normal(3, 4096, dtype=torch.float16)
            self.assert_same(compiled(x), linear(x))
        self.assertEqual(torch._dynamo.utils.counters["inductor"]["cudagraph_skips"], 0)


@unittest.skipUnless(find_spec("cupy"), "CuPy is not installed")
class CuPy(Case):
    def test_arrays_are_used_on_their_stream(self):
        import cupy

        with cupy.cuda.Stream(non_blocking=True):
            w = qc.quantize(cupy.asarray(torch.randn(64, 256).numpy()), "q4_K")
            x = cupy.asarray(torch.randn(3, 256).half().numpy())
            y, dense = qc.qgemm(x, w).get(), w.dequantize().get()
            self.assert_close(torch.from_numpy(y), torch.from_numpy(x.get() @ dense.T))
