"""Tracers, autograd and act-order see every call for what it is."""

import quixicore as qc
import quixicore.torch as qt
import torch
from support import DEVICE, Case, normal
from test_autograd import differentiable_cases
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

TRACERS = {
    "jit.trace": lambda function, x: torch.jit.trace(function, x, check_trace=False),
    "make_fx": lambda function, x: make_fx(function)(x),
    "make_fx before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
}
if not hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none.
    del TRACERS["jit.trace"]


def permuted(*shape):
    w = qc.quantize(normal(*shape), "q8_0", prepare=False)
    return qc.Weights("q8_0", w.shape, w.data, perm=torch.randperm(shape[-1]).int().to(DEVICE)).prepare(), w


class ActOrder(Case):
    def test_every_operation_applies_it(self):
        (w, stored), x, ids = permuted(64, 128), normal(8, 128), torch.arange(8, device=DEVICE).int()
        dense = torch.empty(64, 128, device=DEVICE)
        dense[:, w.perm] = stored.dequantize()
        y = x @ dense.T
        self.assert_same(qc.ops.dequantize(w=w, dtype="f32"), dense)
        self.assert_same(qc.ops.quantized_embedding(table=w, ids=ids, add=x), dense[:8] + x)
        self.assert_close(qc.ops.qgemm(x=x, w=w), y)
        self.assert_close(qc.ops.qgemm_glu(x=x, w=w), torch.nn.functional.silu(y[:, :32]) * y[:, 32:])
        self.assert_close(qc.ops.qgemm_multi(x=x, w0=w, w1=w)[1], y)
        self.assert_same(qc.ops.qgemm_select(x=x, w=w)[:, 0].long(), y.argmax(1))
        self.assert_same(qc.ops.quantized_lm_head_sample(h=x, wq=w).long(), y.argmax(1))

        def called(x):
            qt.call("qgemm", x=x, w=w, y=(out := x.new_empty(8, 64)))
            return out

        self.assert_close(called(x), y)
        self.assert_close(torch.compile(called, fullgraph=True, backend="aot_eager")(x), y)

    def test_stacked_experts_apply_it(self):
        (w, _), x = permuted(2, 32, 64), normal(32, 64)
        y = qc.ops.moe_grouped_qgemm(xs=x, w=w, block_expert=torch.ones(1, dtype=torch.int32, device=DEVICE))
        self.assert_close(y, x @ w.dequantize()[1].T)

    def test_what_cannot_apply_it_refuses(self):
        (w, plain), (other, _), x = permuted(64, 64), permuted(64, 64), normal(2, 64)
        for second in (other, plain):
            with self.refused("differ in their act-order"):
                qc.ops.qgemm_multi(x=x, w0=w, w1=second)
        with self.refused("another of their own"):
            qc.ops.qgemm(x=x, w=w, perm=other.perm)
        with self.refused("act-order"):
            qc.ops.moe_layer(
                x=x, logits=normal(2, 2), k=1, w_up=permuted(2, 128, 64)[0], w_down=permuted(2, 64, 64)[0]
            )


class Versions(Case):
    def test_autograd_notices_a_write(self):
        def adamw(w):
            qc.ops.adamw(param=w.view(-1), grad=normal(32), m=normal(32), v=normal(32).abs(), lr=0.5, step=1)

        for write in (
            adamw,
            lambda w: qt.call("gelu", x=w, y=w),
            lambda w: qc.ops.softmax(x=normal(4, 8), y=w),
        ):
            w = torch.nn.Parameter(normal(4, 8))
            loss = (normal(1, 8).requires_grad_() @ w.T).sum()
            write(w)
            with self.refused("modified by an inplace operation", RuntimeError):
                loss.backward()

    def test_inputs_keep_their_version(self):
        qc.ops.gelu(x=(x := normal(4, 8)))
        self.assertEqual(x._version, normal(4, 8)._version)
        with torch.inference_mode():
            qt.call("gelu", x=x, y=normal(4, 8))


class Tracing(Case):
    def test_a_trace_computes(self):
        layer = qt.QuantLinear.from_linear(torch.nn.Linear(64, 64, device=DEVICE), "nvfp4").requires_grad_(
            False
        )

        def called(x):
            qt.call("softmax", x=x, y=(y := torch.empty_like(x)))
            return y

        for name, trace in TRACERS.items():
            for function in (layer, lambda x: qt.gelu(x), *([] if name == "jit.trace" else [called])):
                with self.subTest(name, function=function):
                    x = normal(3, 64)
                    self.assert_same(trace(function, normal(3, 64))(x), function(x))
        self.assert_same(torch.export.export(layer, (normal(3, 64),)).module()(x), layer(x))
        if "jit.trace" in TRACERS:
            with self.refused("would drop the writes of softmax"):
                TRACERS["jit.trace"](called, x)

    def test_a_direct_call_refuses_to_be_traced(self):
        for name, trace in TRACERS.items():
            with self.subTest(name), self.refused("use quixicore.torch.call|would drop the writes"):
                trace(lambda x: qc.ops.gelu(x=x), normal(3, 64))
        with FlopCounterMode(display=False):
            self.assertEqual(qc.ops.gelu(x=normal(3, 64)).shape, (3, 64))

    def test_forward_mode(self):
        w, (x, dx), (bias, dbias) = permuted(32, 64)[0], normal(2, 3, 64), normal(2, 32)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, dx)
            y = qt.linear(dual, w, forward_ad.make_dual(bias, dbias))
            self.assert_close(forward_ad.unpack_dual(y).tangent, dx @ w.dequantize().T + dbias)
            for function in (qt.gelu, lambda x: qc.ops.gelu(x=x), lambda x: qt.call("gelu", x=x, y=dx)):
                with self.refused("no forward-mode derivative"):
                    function(dual)

    def test_opcheck_passes_for_every_differentiable_operator(self):
        calls = {}

        class Recorder(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, arguments=(), named=None):
                if operator.namespace == "quixicore":
                    calls[operator] = arguments
                return operator(*arguments, **named or {})

        for ours, _, inputs in differentiable_cases().values():
            with Recorder():
                ours(*inputs)
        names = (
            "attention cross_entropy dropout embedding experts gelu glu layer_norm linear rms_norm softmax"
        )
        self.assertEqual(sorted(operator._opname for operator in calls), names.split())
        for operator, arguments in calls.items():
            leaves = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
            for each in leaves[: 3 if operator._opname != "experts" else 4]:
                if torch.is_tensor(each) and each.is_floating_point():
                    each.requires_grad_()
            with self.subTest(operator._opname):
                self.assertEqual(set(torch.library.opcheck(operator, leaves).values()), {"SUCCESS"})


class Indices(Case):
    def test_an_id_outside_the_table(self):
        table = qt.QuantEmbedding(qc.quantize(normal(10, 32), "q4_0"))
        for bad in (10, -1, 2**32 + 3):
            ids = torch.tensor([3, bad], device=DEVICE)
            for lookup in (table, torch.compile(table, fullgraph=True, backend="aot_eager")):
                if DEVICE == "cpu":
                    with self.refused(f"id {bad} is outside", IndexError):
                        lookup(ids)
                else:
                    self.assert_same(lookup(ids)[0], table.weight.dequantize()[3])
                    self.assertTrue(lookup(ids)[1].isnan().all())

    def test_a_wide_id_does_not_wrap_round(self):
        self.assertFalse(qt.embedding(torch.tensor([2**32 + 3], device=DEVICE), normal(10, 32)).any())
        experts = qt.QuantExperts(
            qc.quantize(normal(2, 64, 32), "q8_0"), qc.quantize(normal(2, 32, 32), "q8_0")
        )
        given = normal(2, 32), torch.tensor([[1], [2**32]], device=DEVICE), normal(2, 1)
        if DEVICE == "cpu":
            with self.refused("ids|expert"):
                experts(*given)
        else:
            self.assertEqual(experts(*given).isnan().all(1).tolist(), [False, True])
