"""Offsets past 2^31, rows too long for one block, and results that must not depend on the batch."""

import torch
import torch.nn.functional as F
from attending import AttentionCase, attend
from checks import E4M3, angle_table, far_apart, ints, like, normal, poisoned, rope

BF16 = torch.bfloat16


class FarApart(AttentionCase):
    def test_rows(self):
        x, weight = normal(3, 256, dtype=BF16), normal(256, dtype=BF16)
        y = far_apart(x)
        self.call("rms_norm", x=y, weight=weight, y=y)
        self.assert_elements(y, F.rms_norm(x.double(), (256,), weight.double(), 1e-6))
        self.call("gelu", x=y.copy_(x), y=y)
        self.assert_elements(y, F.gelu(x.double(), approximate="tanh"))
        heads, angles = y.copy_(x).unflatten(1, (2, 128)), angle_table(3, 128)
        self.call("rope", x=heads, y=heads, positions=torch.arange(3), cos_sin=angles)
        self.assert_elements(heads, rope(x.view(3, 2, 128), angles))

    def test_sequences(self):
        def check(variant):
            o, lse = far_apart(like(q)), poisoned(2, 4, 70)
            self.call("attention", q=q, k=far_k, v=far_k, o=o, lse=lse, causal=True, variant=variant)
            self.assert_attends(o[1], lse[1].T, attend(q[1], k[1], k[1], causal=True))

        q, k = normal(2, 70, 4, 64, dtype=BF16), normal(2, 70, 2, 64, dtype=BF16)
        far_k = far_apart(k)
        self.each(check, variant=("auto", "tile_sm80"))

    def test_pages(self):
        k, q = normal(48, 2, 64, dtype=BF16), normal(1, 4, 64, dtype=BF16)
        cache = far_apart(like(k).view(3, 2, 16, 1, 64))
        caches = {"k_cache": cache[:, 0], "v_cache": cache[:, 1]}
        self.call("kv_cache_scatter", k=k[:, :1], v=k[:, 1:], slot_mapping=torch.arange(48), **caches)
        self.assert_bits(cache.transpose(1, 2).reshape(k.shape), k)
        o, lse = like(q), poisoned(1, 4)
        table = {"block_table": ints([[0, 1, 2]]), "seq_lens": ints([48])}
        for cu_q in (None, ints([0, 1])):
            self.call("paged_attention_advanced", q=q, o=o, lse=lse, cu_q=cu_q, **table, **caches)
            self.assert_attends(o, lse, attend(q, k[:, :1], k[:, 1:]))


class Rows(AttentionCase):
    def test_long_rows(self):
        def check(length, tokens):
            x = normal(tokens, length, dtype=BF16, size=3)
            y = like(x)
            self.call("softmax", x=x, y=y)
            self.assert_rows(y, x.double().softmax(-1))
            self.call("layer_norm", x=x, weight=x[0], y=y)
            self.assert_elements(y, F.layer_norm(x.double(), (length,), x[0].double()))

        self.each(check, length=(5120, 14336, 32776, 151936, 262152), tokens=(1, 40))

    def test_bits_do_not_depend_on_the_batch(self):
        def results(x, weight):
            outputs = [like(x) for _ in range(3)]
            codes, scale = poisoned(*x.shape, dtype=E4M3), poisoned(len(x))
            self.call("rms_norm", x=x, weight=weight, y=outputs[0])
            self.call("layer_norm", x=x, weight=weight, bias=weight, y=outputs[1])
            self.call("softmax", x=x, y=outputs[2])
            self.call("norm_quant", x=x, weight=weight, codes=codes, scale=scale)
            return (*outputs, codes, scale)

        def check(length):
            x, weight = normal(3_000_000 // length, length, dtype=torch.float16), normal(length).half()
            for together, alone in zip(results(x, weight), results(x[:5], weight), strict=True):
                self.assert_bits(alone, together[:5])

        self.each(check, length=(24, 128, 576, 4096, 5120, 14336))
