import torch
import torch.nn.functional as F
from checks import FLOATS, Case, far_apart, ints, like, misaligned, normal, offsets, poisoned

from bench.method.calls import FAULT_INDEX

BF16 = torch.bfloat16


def ssd(x, a, b, c, state):
    b, c = (tensor.repeat_interleave(x.shape[2] // b.shape[2], 2) for tensor in (b, c))
    y = torch.empty_like(x)
    for t in range(x.shape[1]):
        state = a[:, t, :, None, None].exp() * state + x[:, t, ..., None] * b[:, t, :, None]
        y[:, t] = (state @ c[:, t, ..., None])[..., 0]
    return y, state


class Ssd(Case):
    def check(self, size, dtype, a=None, has_state=True, signs=torch.clone):
        length, heads, groups, width, states = size
        named = {"x": normal(2, length, heads, width, dtype=dtype)}
        named["a"] = -(torch.rand(2, length, heads) ** 4) if a is None else a
        named |= {name: signs(normal(2, length, groups, states, dtype=dtype)) for name in "bc"}
        y, state = like(named["x"]), normal(2, heads, width, states)
        expected = ssd(*(tensor.double() for tensor in named.values()), state.double() * has_state)
        self.call("ssd_prefill", y=y, state_in=state if has_state else None, state_out=state, **named)
        self.assert_rows(y, expected[0])
        self.assert_rows(state, expected[1], dtype)

    def test_outputs_and_states(self):
        sizes = (
            (0, 1, 1, 8, 8),
            (1, 2, 2, 64, 64),
            (150, 2, 1, 64, 128),
            (65, 6, 2, 24, 16),
            (20, 1, 1, 21, 200),
        )
        self.each(self.check, size=sizes, dtype=FLOATS, has_state=(True, False))

    def test_decays_whose_sums_overflow(self):
        a = -torch.rand(2, 700, 2) * torch.tensor([0.02, 8])
        a[:, [5, 128, 130]] = -torch.inf
        # After a strong decay a whole row is one multiple of b . c. If that cancels, f32 has no digits left.
        self.each(lambda dtype: self.check((700, 2, 1, 16, 16), dtype, a, signs=torch.abs), dtype=FLOATS)


def scan(named, own, state, softplus):
    """Of one sequence. Gives the outputs, and the state after each token."""
    t = {name: tensor.double() for name, tensor in named.items()}
    u, step = t["u"][:, own], t["delta"][:, own] + t.get("delta_bias", torch.zeros(1))[:, None]
    step = F.softplus(step) if softplus else step
    b, c = (t[name][..., own].repeat_interleave(len(u) // len(t[name]), 0) for name in "bc")
    states = []
    for i in range(u.shape[1]):
        state = (step[:, i, None] * t["A"]).exp() * state + (step * u)[:, i, None] * b[..., i]
        states.append(state)
    y = (torch.stack(states, -1) * c).sum(1) + t.get("skip", torch.zeros(1))[:, None] * u
    return y * F.silu(t["z"][:, own]) if "z" in t else y, states


def scan_inputs(tokens, dtype, channels=10, groups=2, states=16, plain=False):
    named = {"u": normal(channels, tokens, dtype=dtype), "A": -4 * torch.rand(channels, states)}
    named |= {name: normal(groups, states, tokens, dtype=dtype) for name in "bc"}
    if plain:
        return named | {"delta": (torch.rand(channels, tokens) / 10).to(dtype)}
    named |= {name: normal(channels, tokens, dtype=dtype) for name in ("delta", "z")}
    return named | {"skip": normal(channels), "delta_bias": normal(channels) - 3}


class SelectiveScan(Case):
    def check(
        self, named, lengths, slots, has_state=None, chunk=0, starts=None, firsts=None, place=torch.clone
    ):
        softplus = "delta_bias" in named
        state = place(normal(ints(slots).max() + 2, *named["A"].shape))
        y, cu = torch.full_like(named["u"], 7), offsets(lengths)
        expected_y, expected_state = y.double(), state.double()
        for b, length in enumerate(lengths):
            first = slots[b][firsts[b]] if chunk else slots[b]
            if length == 0 or first < 0:
                continue
            own = slice(cu[b], cu[b + 1])
            start = state[first].double() * bool(has_state and has_state[b])
            expected_y[:, own], states = scan(named, own, start, softplus)
            for i, after in enumerate(states):
                if i == length - 1 or (chunk and (starts[b] + i + 1) % chunk == 0):
                    slot = slots[b][(starts[b] + i) // chunk] if chunk else first
                    if slot >= 0:
                        expected_state[slot] = after
        batch = {
            "cu_seqlens": cu,
            "slot": ints(slots),
            "has_state": has_state and ints(has_state, torch.bool),
        }
        batch |= {"chunk": chunk, "start_pos": ints(starts), "init_index": ints(firsts)} if chunk else {}
        self.call("selective_scan", state=state, y=y, delta_softplus=softplus, **named, **batch)
        for b in range(len(lengths)):
            self.assert_rows(y[:, cu[b] : cu[b + 1]].flatten(), expected_y[:, cu[b] : cu[b + 1]].flatten())
        self.assert_rows(state, expected_state)

    def test_ragged_batches(self):
        def check(dtype, shape):
            lengths = [1, 530, 0, 33, 256, 40, 32]
            named = scan_inputs(sum(lengths), dtype, *shape)
            self.check(named, lengths, [3, 0, 1, 6, 5, -1, 2], [1, 1, 1, 0, 1, 1, 0])

        self.each(check, dtype=FLOATS, shape=((18, 2, 16), (3, 3, 5, True)))
        self.check(scan_inputs(45, BF16, 2, 1, 256), [40, 5], [0, 1], [1, 1])

    def test_decoding(self):
        named = scan_inputs(6, BF16, 70)
        self.each(
            lambda place: self.check(named, [1] * 6, [4, 3, -1, 0, 1, 2], [1] * 6, place=place),
            place=(torch.clone, misaligned),
        )
        self.check(named, [1] * 6, list(range(6)))

    def test_checkpoints(self):
        def check(lengths, chunk):
            columns = max(lengths) // chunk + 4
            slots = torch.randperm(3 * columns).view(3, columns)
            slots[1, 2], slots[2, 2] = -1, slots[2, 3]
            named = scan_inputs(sum(lengths), torch.float32)
            self.check(named, lengths, slots.tolist(), [0, 1, 1], chunk, [0, chunk + 1, 2 * chunk], [0, 1, 1])

        self.each(check, lengths=([300, 70, 260], [20, 9, 12]), chunk=(3, 16, 64))

    def test_in_place_and_far_apart(self):
        named = scan_inputs(300, BF16, 2)
        expected, _ = scan(named, slice(None), torch.zeros(2, 16).double(), True)
        named["z"] = far_apart(named["z"])
        batch = {"cu_seqlens": ints([0, 300]), "slot": ints([0]), "state": poisoned(1, 2, 16)}
        self.call("selective_scan", y=named["z"], delta_softplus=True, **named, **batch)
        self.assert_rows(named["z"], expected)

    def test_faults_leave_the_state_and_give_nan(self):
        def check(length):
            named = scan_inputs(length, BF16) | {"cu_seqlens": ints([0, length]), "chunk": length - 1}
            named |= {"slot": ints([[0, 1]]), "start_pos": ints([0]), "init_index": ints([0])}
            for name, bad in (
                ("slot", [[0, 2]]),
                ("start_pos", [length]),
                ("start_pos", [-1]),
                ("init_index", [2]),
            ):
                state, y = poisoned(2, 10, 16), torch.ones_like(named["u"])
                self.assert_fault(
                    FAULT_INDEX, f"{name}[0]", "selective_scan", state=state, y=y, **named | {name: ints(bad)}
                )
                self.assert_bits(state, like(state))
                self.assertTrue(y.isnan().all())
            self.assert_refused(
                "go with a positive chunk", "selective_scan", state=state, y=y, **named | {"start_pos": None}
            )

        self.each(check, length=(4, 80))


def convolved(u, weights, size):
    spectrum = torch.fft.rfft(u.double(), size) * torch.fft.rfft(weights.double(), size)
    return torch.fft.irfft(spectrum, size)[..., : u.shape[-1]]


class Convolution(Case):
    def check(self, length, dtype=torch.float32, filter_length=None, fft_size=None, batch=(3, 2)):
        u, weights = normal(*batch, length, dtype=dtype), normal(batch[1], filter_length or length)
        y = like(u)
        self.call("fft_convolution", u=u, filter=weights, y=y, fft_size=fft_size)
        self.assert_rows(y, convolved(u, weights, fft_size or length))

    def test_every_size(self):
        self.each(self.check, length=[2**bits for bits in range(1, 15)])
        self.each(self.check, length=(1024, 4096), dtype=FLOATS[:2])
        self.check(1, fft_size=2)
        self.check(40960, BF16, 999, 65536, batch=(4, 2))
        y = poisoned(1, 1, 1)
        self.call("fft_convolution", u=torch.full_like(y, 3), filter=torch.full((1, 1), 5.0), y=y)
        self.assertEqual(y.item(), 15)

    def test_causal_in_place(self):
        u, weights = misaligned(normal(2, 3, 37, dtype=BF16)), normal(3, 20, dtype=BF16)
        expected = F.conv1d(F.pad(u.double(), (19, 0)), weights.double().flip(-1)[:, None], groups=3)
        self.call("fft_convolution", u=u, filter=weights, y=u, fft_size=64)
        self.assert_rows(u, expected)

    def test_rows_are_apart(self):
        u, weights, y = normal(3, 1, 256), normal(1, 256), poisoned(3, 1, 256)
        u[1], u[2] = torch.nan, u[2] * 1e9
        self.call("fft_convolution", u=u, filter=weights, y=y)
        self.assert_rows(y[::2], convolved(u[::2], weights, 256))

    def test_the_size_is_a_power_of_two_that_holds_both(self):
        named = {"u": normal(1, 1, 24), "filter": normal(1, 40), "y": poisoned(1, 1, 24)}
        for size in (None, 32, 96, 2**25):
            self.assert_refused("a power of two from 40", "fft_convolution", fft_size=size, **named)
