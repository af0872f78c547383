"""What only a real GPU can show."""

import unittest
from importlib.util import find_spec

import quixicore as qc
import quixicore.torch as qt
import torch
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
