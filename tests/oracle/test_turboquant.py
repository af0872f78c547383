import torch
from attending import SCORINGS, AttentionCase, attend, with_tensors
from caches import Pages
from checks import E4M3, FLOATS, HALVES, bits, divided, encoded, ints, like, misaligned, normal, poisoned

from bench.method.calls import FAULT_INDEX, FAULT_VALUE


def hadamard(x):
    matrix = torch.ones(1, 1, dtype=torch.float64)
    while len(matrix) < x.shape[-1]:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]], dtype=torch.float64), matrix)
    return x.double() @ matrix / x.shape[-1] ** 0.5


def unpacked(codes, width):
    digits = (codes[..., None].long() >> torch.arange(8) & 1).flatten(-2).unflatten(-1, (-1, width))
    return (digits << torch.arange(width)).sum(-1).unflatten(-1, (-1, 32))


def uniform(x, width, signed, keep):
    """The codes, scales and zeros. `keep` rounds as the version does."""
    groups = x.float().unflatten(-1, (-1, 32))
    low, high = groups.amin(-1), groups.amax(-1)
    bottom, top = (-127, 127) if signed else (0, 2**width - 1)
    scale = divided(keep(high - low), top - bottom).half().float()
    zero = keep(keep((high + low) / 2 if signed else low) / scale).round().half().float()
    codes = (keep(keep(groups) / scale[..., None]) - zero[..., None]).round().clamp(bottom, top)
    constant = (scale == 0) | ~zero.isfinite()
    scale, zero = torch.where(constant, low.abs(), scale), torch.where(constant, low.sign(), zero)
    return codes.masked_fill(constant[..., None], 0), scale.half(), zero.half()


class TurboQuant(AttentionCase):
    def cache(self, pages, length, widths, version, heads=2):
        named = {"key_bits": widths[0], "value_bits": widths[1], "format_version": version}
        named["signs"] = normal(length).sign()
        named["centroids"] = torch.linspace(-1, 1, 2 ** widths[2 - version]).sinh() * 2
        for name, width in zip(("k_codes", "v_codes"), widths, strict=True):
            named[name] = poisoned(pages.count, pages.rows, heads, length * width // 8, dtype=torch.uint8)
        for name in ("k_scale", "v_scale", "zero"):
            named[name] = poisoned(pages.count, pages.rows, heads, length // 32, dtype=torch.float16)
        return named

    def check_rotated(self, x, codes, scale, named, version):
        """Returns what the codes mean."""
        centroids, signs = named["centroids"].double(), named["signs"]
        rotated = hadamard(x * signs).unflatten(-1, (-1, 32))
        self.assert_elements(scale, rotated.square().mean(-1).sqrt())
        quotients = (rotated / scale[..., None]).nan_to_num(0)
        slack = 1e-5 + quotients.abs() * (2**-10 if version == 1 else 0)
        low, high = (
            torch.bucketize(quotients + side * slack, (centroids[1:] + centroids[:-1]) / 2)
            for side in (-1, 1)
        )
        self.assertTrue(((codes >= low) & (codes <= high)).all())
        return signs * hadamard((centroids[codes] * scale[..., None]).flatten(-2))

    def check_codec(self, dtype, length, widths, version, signed=False):
        pages = Pages((5, 9), 4)
        named = self.cache(pages, length, widths, version) | {
            "signed": signed,
            "slot_mapping": pages.all_slots,
        }
        dense = {side: normal(14, 2, length, dtype=dtype) for side in "kv"}
        for x in dense.values():
            x[0], x[1, :, :32], x[2, :, :32] = 0, -3, 1000
            x[2, :, 0] += 0.5
        self.call("turboquant", **dense, **named)
        back = {side: like(x) for side, x in dense.items()}
        self.call("turboquant_decode", **back, **named)
        for side, width in zip("kv", widths, strict=True):
            codes, scale = pages.read(named[f"{side}_codes"]), pages.read(named[f"{side}_scale"])
            self.assert_bits(named[f"{side}_codes"], pages.holding(codes))
            if side != "vk"[version - 1]:
                keep = (lambda x: x.half().float()) if version == 1 else (lambda x: x)
                levels, step, zero = uniform(dense[side], width, signed, keep)
                self.assertTrue(torch.equal(unpacked(codes, width), levels.long() & 2**width - 1))
                self.assertTrue(torch.equal(scale, step) and torch.equal(pages.read(named["zero"]), zero))
                self.assert_elements(
                    back[side], ((levels.double() + zero[..., None]) * step[..., None]).flatten(-2)
                )
            elif version == 2 and width == 8:
                self.assert_bits(codes, bits(encoded(dense[side].float(), E4M3)))
                self.assert_elements(back[side], codes.view(E4M3))
            else:
                self.assert_rows(
                    back[side], self.check_rotated(dense[side], unpacked(codes, width), scale, named, version)
                )

    def test_widths(self):
        widths = [(width, 10 - width) for width in range(2, 9)]
        self.each(self.check_codec, dtype=FLOATS[:1], length=(128,), widths=widths, version=(1, 2))

    def test_heads_and_dtypes(self):
        self.each(self.check_codec, dtype=FLOATS, length=(64, 256), widths=((3, 4),), version=(1, 2))

    def test_signed(self):
        self.each(
            self.check_codec, dtype=FLOATS, length=(64,), widths=((8, 8),), version=(1, 2), signed=(True,)
        )

    def test_padding_and_bad_arguments(self):
        named = self.cache(Pages((1,), 4), 64, (3, 4), 2) | {"k": poisoned(1, 2, 64), "v": normal(1, 2, 64)}
        slot = torch.tensor([0])
        self.call("turboquant", slot_mapping=slot - 1, **named)
        self.assert_bits(named["v_codes"], like(named["v_codes"]))
        self.assert_fault(FAULT_INDEX, "slot_mapping[0]", "turboquant", slot_mapping=slot + 8, **named)
        self.assert_fault(FAULT_VALUE, "k[0]", "turboquant", slot_mapping=slot, **named)
        self.assert_refused(
            "format_version", "turboquant", slot_mapping=slot, **named | {"format_version": 3}
        )
        self.assert_refused("need 8", "turboquant", slot_mapping=slot, **named | {"centroids": normal(7)})
        self.call("turboquant_decode", slot_mapping=slot - 1, **named)
        self.assertFalse(named["k"].any() or named["v"].any())

    def check_attention(
        self,
        dtype=torch.float16,
        length=128,
        widths=(4, 4),
        version=2,
        heads=(8, 2),
        rows=16,
        lengths=(70, 0, 1, 333),
        scoring=None,
        signed=False,
        size=1.0,
        place=torch.clone,
    ):
        """Against PyTorch over what turboquant_decode gives, which the tests above check."""
        pages, scoring = Pages(lengths, rows), with_tensors(scoring or {}, heads[0])
        named = self.cache(pages, length, widths, version, heads[1]) | {"signed": signed}
        dense = {side: normal(sum(lengths), heads[1], length) + 0.5 for side in "kv"}
        for operation in ("turboquant", "turboquant_decode"):
            self.call(operation, slot_mapping=pages.all_slots, **dense, **named)
        named |= {name: place(named[name]) for name in ("k_codes", "k_scale", "v_codes", "v_scale", "zero")}
        shown = torch.rand(pages.table.shape) < 0.9
        q = normal(len(lengths), heads[0], length, dtype=dtype, size=size)
        scoring = {"scale": length**-0.5 / size} | scoring
        o, lse = like(q), poisoned(len(q), heads[0])
        named |= {"block_table": pages.table, "seq_lens": ints(lengths), "page_mask": shown}
        self.call("turboquant_attention", q=q, o=o, lse=lse, **named, **scoring)
        for b, (k, v) in enumerate(zip(*(x.split(lengths) for x in dense.values()), strict=True)):
            present = shown[b].repeat_interleave(rows)[: len(k)]
            expected = attend(q[b, None], k, v, causal=True, present=present, **scoring)
            self.assert_attends(o[b, None], lse[b, None], expected)

    def test_attention_in_every_width(self):
        widths = [(width, 10 - width) for width in range(2, 9)]
        self.each(self.check_attention, widths=widths, version=(1, 2))
        self.each(self.check_attention, widths=((8, 8),), version=(1, 2), signed=(False, True))
        self.each(
            self.check_attention, dtype=HALVES, length=(64, 128, 256), widths=((4, 4), (3, 3)), version=(1, 2)
        )

    def test_attention_shapes_and_scoring(self):
        self.each(self.check_attention, heads=((2, 2), (14, 2), (20, 2), (32, 8)), rows=(1, 5, 64))
        self.each(self.check_attention, widths=((4, 4), (3, 4)), scoring=SCORINGS)
        self.each(
            self.check_attention,
            lengths=((3000, 33),),
            heads=((8, 2), (8, 8)),
            place=(torch.clone, misaligned),
        )
        self.each(self.check_attention, dtype=(torch.bfloat16,), size=(1e-12, 1e12), version=(1, 2))
