import torch
import torch.nn.functional as F
from checks import FLOATS, Case, like, misaligned, normal, poisoned

GATES = {
    "reglu": lambda a, b: F.relu(a) * b,
    "geglu": lambda a, b: F.gelu(a, approximate="tanh") * b,
    "swiglu": lambda a, b: F.silu(a) * b,
    "geglu_erf": lambda a, b: F.gelu(a) * b,
    "geglu_quick": lambda a, b: a * torch.sigmoid(1.702 * a) * b,
    "swiglu_oai": lambda a, b: clamped_swiglu(a, b, 1.702, 7),
    "swiglu_clamp": lambda a, b: clamped_swiglu(a, b, 1, 7, shift=0),
}


def clamped_swiglu(a, b, alpha, limit, shift=1):
    # Unlike clamp's, these gradients are 0 at the limit itself.
    a = torch.where(a < limit, a, limit)
    b = torch.where(b.abs() < limit, b, b.detach().sign() * limit)
    return a * torch.sigmoid(alpha * a) * (shift + b)


class Softmax(Case):
    def test_values_and_gradients(self):
        def check(dtype, length):
            x, dy = normal(3, length, dtype=dtype), normal(3, length, dtype=dtype)
            y, dx = like(x), like(x)
            self.call("softmax", x=x, y=y)
            self.assert_rows(y, x.double().softmax(-1))
            self.call("softmax_backward", y=y, dy=dy, dx=dx)
            self.assert_rows(dx, torch._softmax_backward_data(dy.double(), y.double(), -1, torch.float64))

        self.each(check, dtype=FLOATS, length=(1, 7, 128, 4104))
        self.each(check, dtype=FLOATS[1:], length=(128256,))

    def test_masks_and_large_logits_in_place(self):
        def check(dtype, place):
            x = place(normal(4, 72, dtype=dtype, size=1e4))
            x[0, 5:], x[1], x[3, 0] = -torch.inf, -torch.inf, torch.nan
            expected = x.double().softmax(-1).nan_to_num(0)
            self.call("softmax", x=x, y=x)
            self.assert_elements(x[:3], expected[:3])
            self.assertFalse(x[0, 5:].any() or x[1].any())
            self.assertTrue(x[3].isnan().all())

        self.each(check, dtype=FLOATS, place=(torch.clone, misaligned))

    def test_masks_of_the_lowest_finite_value(self):
        def check(dtype):
            x, limits = normal(3, 4104, dtype=dtype), torch.finfo(dtype)
            x[0, :4000], x[1], x[2, 9:], x[2, 77] = limits.min, limits.min, limits.min, limits.max
            y = like(x)
            self.call("softmax", x=x, y=y)
            self.assert_elements(y, x.double().softmax(-1))

        self.each(check, dtype=FLOATS)


class Gelu(Case):
    def test_values_and_gradients(self):
        def check(dtype, approximate, length):
            x, dy = normal(3, length, dtype=dtype, size=3), normal(3, length, dtype=dtype)
            x[0, :5] = torch.tensor([0, 60000, -60000, 20, -20])
            leaf = x.double().requires_grad_()
            expected = F.gelu(leaf, approximate="tanh" if approximate == "tanh" else "none")
            expected.backward(dy.double())
            y, dx = like(x), like(x)
            self.call("gelu", x=x, y=y, approximate=approximate)
            self.call("gelu_backward", x=x, dy=dy, dx=dx, approximate=approximate)
            self.assert_elements(y, expected.detach())
            self.assert_elements(dx, leaf.grad)

        self.each(check, dtype=FLOATS, approximate=("tanh", "erf"), length=(7, 8200))

    def test_more_strided_rows_than_run_at_once(self):
        x = normal(601, 4112, dtype=torch.bfloat16)[:, 8:]
        y = poisoned(601, 4112, dtype=torch.bfloat16)
        self.call("gelu", x=x, y=y[:, :-8])
        self.assert_elements(y[:, :-8], F.gelu(x.double(), approximate="tanh"))
        self.assertTrue(y[:, -8:].isnan().all())

    def test_values_beyond_f16(self):
        x = torch.tensor([[1e30, -1e30, 1e6, -1e6] * 2], dtype=torch.bfloat16)
        y, dx = like(x), like(x)
        self.call("gelu", x=x, y=y)
        self.call("gelu_backward", x=x, dy=torch.ones_like(x), dx=dx)
        self.assert_elements(y, x.relu())
        self.assert_elements(dx, x > 0)


class Gated(Case):
    def test_values_and_gradients_on_the_halves_of_one_tensor(self):
        def check(dtype, mode, length):
            both, dy = normal(3, 2 * length, dtype=dtype), normal(3, length, dtype=dtype)
            a, b = both.chunk(2, -1)
            a[0, :5], b[0, :5] = torch.tensor([0, 7, 9, 1, -9]), torch.tensor([1, 1, -7, 7, 9])
            leaf = both.double().requires_grad_()
            expected = GATES[mode](*leaf.chunk(2, -1))
            expected.backward(dy.double())
            y = like(dy)
            self.call("glu", a=a, b=b, y=y, mode=mode)
            self.assert_elements(y, expected.detach())
            self.call("glu_backward", a=a, b=b, dy=dy, da=a, db=b, mode=mode)
            self.assert_elements(both, leaf.grad)

        self.each(check, dtype=FLOATS, mode=GATES, length=(7, 4104))

    def test_swiglu_oai_by_name(self):
        a, b, y = normal(3, 64, size=3), normal(3, 64, size=3), poisoned(3, 64)
        self.call("swiglu_oai", a=a, b=b, y=y, alpha=1.25, limit=2.0)
        self.assert_elements(y, clamped_swiglu(a.double(), b.double(), 1.25, 2))

    def test_epilogues(self):
        def check(dtype, mode, length):
            a, b = normal(3, length, dtype=dtype), normal(3, length, dtype=dtype)
            self.check_quantizing("glu_quant", GATES[mode](a.double(), b.double()), a=a, b=b, mode=mode)

        self.each(check, dtype=FLOATS, mode=("swiglu", "geglu"), length=(60, 640))
