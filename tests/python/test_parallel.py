"""Two gloo processes against one."""

import os
from datetime import timedelta

import quixicore as qc
import quixicore.torch as qt
import torch
import torch.distributed as distributed
from support import Case


def packed_layer(rows, cols, format, act_order=False):
    w = qc.quantize(torch.randn(rows, cols), format, prepare=False)
    perm = torch.randperm(cols).int() if act_order else None
    return qt.QuantLinear.from_weights(qc.Weights(format, w.shape, w.data, w.planes, perm), torch.randn(rows))


class Worker(Case):
    def compare(self, cut, whole, width):
        x = torch.randn(2, 3, width, requires_grad=True)
        y, expected = cut(x), whole(x)
        self.assert_close(y, expected)
        dy = torch.randn_like(y)
        self.assert_close(torch.autograd.grad(y, x, dy)[0], torch.autograd.grad(expected, x, dy)[0])

    def linear_layers(self):
        # The parts are uneven, and fp8_raw can be cut only between tiles.
        for format, act_order in (("q4_K", False), ("fp8_raw", False), ("nvfp4", False), ("kU4", True)):
            whole = packed_layer(301, 768, format, act_order)
            for kind in (qt.ColumnParallelLinear, qt.RowParallelLinear):
                cut = kind(whole)
                self.compare(cut, whole, 768)
                self.assertLess(cut.local.weight.shape.numel(), 0.7 * whole.weight.shape.numel())

    def a_pair_without_gathering(self):
        for act_order in (False, True):
            up, down = packed_layer(512, 128, "kU4", act_order), packed_layer(40, 512, "kU4", act_order)
            parts = (
                qt.ColumnParallelLinear(up, gather_output=False),
                qt.RowParallelLinear(down, input_is_parallel=True),
            )
            self.compare(
                torch.nn.Sequential(parts[0], torch.nn.GELU(), parts[1]),
                torch.nn.Sequential(up, torch.nn.GELU(), down),
                128,
            )

    def experts(self):
        up, down = qc.quantize(torch.randn(5, 128, 96), "nvfp4"), qc.quantize(torch.randn(5, 96, 64), "q5_0")
        whole = qt.QuantExperts(up, down, torch.randn(5, 128), torch.randn(5, 96))
        cut = qt.ExpertParallel(whole)
        self.assertEqual(cut.local.num_experts, 2 + distributed.get_rank())
        for choices in (1, 4):
            x, (weights, ids) = torch.randn(33, 96), torch.rand(33, 5).topk(choices)
            ids[0, 0] = -1
            self.assert_close(cut(x, ids, weights), whole(x, ids, weights))

    def cuts_that_cannot_be_made(self):
        with self.refused("only 1 parts"):
            qt.RowParallelLinear(packed_layer(8, 256, "q4_K"))
        with self.refused("cannot be cut evenly"):
            qt.RowParallelLinear(packed_layer(8, 768, "q4_K"), input_is_parallel=True)


def work(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), 2, rank)
    torch.manual_seed(3)
    worker = Worker()
    for check in (
        worker.linear_layers,
        worker.a_pair_without_gathering,
        worker.experts,
        worker.cuts_that_cannot_be_made,
    ):
        check()
    distributed.destroy_process_group()


class TwoProcesses(Case):
    def test_they_agree_with_one(self):
        processes = torch.multiprocessing.spawn(work, (self.folder / "store",), nprocs=2, join=False)
        while not processes.join():
            pass
        self.assertEqual([process.exitcode for process in processes.processes], [0, 0])
