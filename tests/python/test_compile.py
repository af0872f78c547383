"""Everything traces whole under torch.compile."""

import re

import models
import quixicore as qc
import quixicore.torch as qt
import torch
from support import DEVICE, normal
from test_autograd import GradientCase, differentiable_cases
from torch._inductor.utils import run_and_get_code


class Compiled(GradientCase):
    def setUp(self):
        super().setUp()
        torch._dynamo.reset()

    def test_each_function_and_its_gradient(self):
        for name, (ours, theirs, inputs) in differentiable_cases().items():
            with self.subTest(name):
                self.check(torch.compile(ours, fullgraph=True, backend="aot_eager"), theirs, inputs)

    def test_inductor_serves_any_batch_with_one_graph(self):
        self.check_any_batch("auto")

    def test_inductor_serves_any_batch_with_one_graph_in_int8(self):
        self.check_any_batch("int8")

    def check_any_batch(self, activations):
        model = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.ReLU(), torch.nn.Linear(96, 32)).to(
            DEVICE
        )
        qt.set_activations(qt.quantize_model(model, "nvfp4"), activations)
        compiled = torch.compile(model, fullgraph=True, dynamic=True)
        with torch.no_grad():
            compiled(normal(2, 64))
            with torch.compiler.set_stance("fail_on_recompile"):
                for rows in (3, 17, 200):
                    x = normal(rows, 64)
                    self.assert_same(compiled(x), model(x))

    def test_formats_of_one_size_do_not_share_a_graph(self):
        compiled = torch.compile(lambda layer, x: layer(x), fullgraph=True, backend="aot_eager")
        dense, x = torch.nn.Linear(256, 32, device=DEVICE), normal(2, 256)
        for format in ("q4_0", "q4_K", "iq4_nl"):
            layer = qt.QuantLinear.from_linear(dense, format)
            self.assert_same(compiled(layer, x), layer(x))

    def test_layers_with_one_input_share_a_launch(self):
        def layer(rows, format, bias):
            return qt.QuantLinear.from_linear(torch.nn.Linear(256, rows, bias, device=DEVICE), format)

        layers = [layer(64, "q4_K", True), layer(32, "nvfp4", False), layer(48, "q4_K", True)]
        layers += [layer(16, "q8_0", False), layer(256, "q8_0", True), layer(8, "q4_0", False)]
        stored = qc.quantize(normal(8, 256), "q8_0")
        stored.perm = torch.randperm(256).int().to(DEVICE)
        layers.insert(1, qt.QuantLinear.from_weights(stored))

        def block(x):
            ys = [each(x) + 1 for each in layers[:-1]]
            return torch.cat([*ys, layers[-1](ys[-1])], -1)

        for x in (normal(1, 2, 256), normal(40, 256).requires_grad_()):
            with self.subTest(x.shape), torch._inductor.config.patch(force_disable_caches=True):
                y, codes = run_and_get_code(torch.compile(block, fullgraph=True), x)
                calls = re.findall(r"= torch.ops.quixicore.(\w+)", codes[0])
                self.assertEqual(sorted(calls), ["linear", "linear", "linears", "linears"])
                self.assert_close(y, block(x), 1e-5)
        self.assert_close(*(torch.autograd.grad(each.sum(), x)[0] for each in (y, block(x))), 1e-5)

    @torch.no_grad()
    def test_one_token_takes_its_norms_into_the_products(self):
        for dtype, tolerance in ((torch.float32, 1e-3), (torch.bfloat16, 3e-2)):
            model = qt.quantize_model(models.seeded("llama").to(DEVICE, dtype), "q4_0")
            ids = torch.tensor([[7]], device=DEVICE)
            with self.subTest(dtype), torch._inductor.config.patch(force_disable_caches=True):
                found, codes = run_and_get_code(torch.compile(model, fullgraph=True), ids, use_cache=False)
                calls = re.findall(r"= torch.ops.quixicore.(linears?)\.", codes[0])
                self.assertEqual(calls, ["linears"] * (4 * model.config.num_hidden_layers + 1))
                self.assertNotIn("rsqrt", codes[0])
                self.assert_close(found.logits, model(ids, use_cache=False).logits, tolerance)

    @torch.no_grad()
    def test_a_norm_that_something_else_reads_stays_apart(self):
        layer = qt.QuantLinear.from_linear(torch.nn.Linear(256, 64, device=DEVICE), "q4_0")
        weight, x = normal(256), normal(1, 256)

        def block(x, weight):
            h = x + x.sin()
            early = h.cos()
            normed = weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-5))
            again = weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 0.5))
            return torch.cat([layer(normed), layer(again), normed, early], -1)

        self.assert_close(torch.compile(block, fullgraph=True)(x, weight), block(x, weight), 1e-3)

    def test_an_operation_that_writes_in_place(self):
        def scatter(k, cache, slots):
            qt.call("kv_cache_scatter", k=k, v=2 * k, slot_mapping=slots, k_cache=cache[0], v_cache=cache[1])
            return cache.sum(0)

        k, cache = normal(2, 1, 8), torch.zeros(2, 1, 4, 1, 8, device=DEVICE)
        total = torch.compile(scatter, fullgraph=True, backend="aot_eager")(
            k, cache, torch.tensor([3, 1], device=DEVICE)
        )
        self.assert_same(cache[0, 0, [3, 1]], k)
        self.assert_same(total[0, [3, 1]], k + 2 * k)

    def test_an_output_must_be_passed_in(self):
        with self.refused("softmax needs a tensor for its output y", TypeError):
            qt.call("softmax", x=normal(2, 8))

    def test_a_whole_model_with_experts(self):
        model = qt.quantize_model(models.seeded("mixtral").to(DEVICE), "q4_0")
        ids = torch.arange(9, device=DEVICE)[None]
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        self.assert_close(compiled(ids, use_cache=False).logits, model(ids).logits)
