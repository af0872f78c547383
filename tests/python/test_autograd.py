"""Gradients, against PyTorch's in fp64."""

from functools import partial

import quixicore as qc
import quixicore.torch as qt
import torch
import torch.nn.functional as F
from support import DEVICE, Case, normal


def causal_attention(q, k, v):
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True).transpose(1, 2)


def experts_case(mode):
    stacks = qc.quantize(normal(3, 128, 64) / 8, "q8_0"), qc.quantize(normal(3, 64, 64) / 8, "nvfp4")
    bias_up, bias_down = normal(3, 128), normal(3, 64)
    ids = torch.tensor([[2, 0], [0, -1], [2, 0], [-1, -1], [0, 2]], device=DEVICE)  # Expert 1 gets no token.
    up, down = (each.dequantize().double() for each in stacks)

    def theirs(x, weights):
        gate, value = (torch.einsum("tjnk,tk->tjn", up[ids], x) + bias_up[ids]).chunk(2, -1)
        if mode == "swiglu_oai":
            gate, value = gate.clamp(max=7), value.clamp(-7, 7) + 1
        gated = gate * torch.sigmoid(gate * (1.702 if mode == "swiglu_oai" else 1)) * value
        each = torch.einsum("tjki,tji->tjk", down[ids], gated) + bias_down[ids]
        return (each * (weights * (ids >= 0))[..., None]).sum(1)

    layer = qt.QuantExperts(*stacks, bias_up, bias_down, mode=mode)
    return lambda x, weights: layer(x, ids, weights), theirs, [normal(5, 64), normal(5, 2)]


def differentiable_cases():
    """Each has our function, PyTorch's, and the inputs."""
    x, vector, half = partial(normal, 2, 5, 64), partial(normal, 64), partial(normal, dtype=torch.float16)
    ids = torch.tensor([[3, 0, 3], [8, 1, 2]], device=DEVICE)
    w = qc.quantize(normal(24, 64), "q4_0", prepare=False)
    w = qc.Weights("q4_0", w.shape, w.data, perm=torch.randperm(64).int().to(DEVICE)).prepare()
    dense = w.dequantize().double()
    kept = qc.ops.dropout(x=torch.ones(10, 64, device=DEVICE), p=0.25, seed=3).view(2, 5, 64) != 0
    return {
        "linear": (
            lambda x, bias: qt.linear(x, w, bias),
            lambda x, bias: x @ dense.T + bias,
            [x(), normal(24)],
        ),
        "experts": experts_case("swiglu"),
        "gpt-oss's experts": experts_case("swiglu_oai"),
        "rms_norm": (qt.rms_norm, lambda x, weight: F.rms_norm(x, (64,), weight, 1e-6), [x(), vector()]),
        "layer_norm": (
            qt.layer_norm,
            lambda x, *more: F.layer_norm(x, (64,), *more),
            [x(), vector(), vector()],
        ),
        "softmax": (qt.softmax, partial(F.softmax, dim=-1), [x()]),
        "gelu": (partial(qt.gelu, approximate="erf"), F.gelu, [x()]),
        "glu": (qt.glu, lambda gate, up: F.silu(gate) * up, [x(), x()]),
        "embedding": (partial(qt.embedding, ids), partial(F.embedding, ids), [normal(9, 64)]),
        "cross_entropy": (
            lambda logits: qt.cross_entropy(logits, ids, ignore_index=3, label_smoothing=0.1),
            lambda logits: F.cross_entropy(
                logits.mT, ids, ignore_index=3, label_smoothing=0.1, reduction="none"
            ),
            [normal(2, 3, 64)],
        ),
        "dropout": (lambda x: qt.dropout(x, 0.25, 3), lambda x: x * kept / 0.75, [x()]),
        "attention": (
            partial(qt.attention, causal=True),
            causal_attention,
            [half(2, 37, 4, 64), half(2, 37, 2, 64), half(2, 37, 2, 64)],
        ),
    }


class GradientCase(Case):
    def check(self, ours, theirs, inputs):
        narrow = [each.clone().requires_grad_() for each in inputs]
        wide = [each.double().requires_grad_() for each in inputs]
        y, expected = ours(*narrow), theirs(*wide)
        self.assert_close(y, expected)
        dy = torch.randn_like(y)
        for pair in zip(
            torch.autograd.grad(y, narrow, dy), torch.autograd.grad(expected, wide, dy.double()), strict=True
        ):
            self.assert_close(*pair)


class Gradients(GradientCase):
    def test_each_function(self):
        for name, case in differentiable_cases().items():
            with self.subTest(name):
                self.check(*case)

    def test_a_broadcast_gradient(self):
        x = normal(3, 32).requires_grad_()
        qt.gelu(x).sum().backward()
        self.assert_close(x.grad, torch.autograd.grad(F.gelu(x, approximate="tanh").sum(), x)[0])

    def test_lora_trains_through_packed_layers(self):
        first, second = (
            qt.QuantLinear.from_weights(qc.quantize(normal(64, 64) / 8, "q4_0")) for _ in range(2)
        )
        x, shift = normal(256, 64), normal(64, 2) @ normal(2, 64) / 8
        target = second(first(x) + x @ shift)
        down, up = (normal(64, 4) / 8).requires_grad_(), torch.zeros(4, 64, device=DEVICE, requires_grad=True)
        optimizer, losses = torch.optim.Adam([down, up], lr=0.02), []
        for _ in range(150):
            optimizer.zero_grad()
            losses.append(F.mse_loss(second(first(x) + x @ down @ up), target))
            losses[-1].backward()
            optimizer.step()
        self.assertLess(losses[-1], 0.02 * losses[0])
