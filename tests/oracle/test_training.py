import torch
import torch.nn.functional as F
from checks import FLOATS, Case, far_apart, ints, like, misaligned, normal, poisoned
from drawing import uniform

from bench.method.calls import FAULT_INDEX, FAULT_VALUE

BF16 = torch.bfloat16


class AdamW(Case):
    def test_several_steps(self):
        def check(count, dtype, place, settings):
            param, m, v = place(normal(count, dtype=dtype)), torch.zeros(count), torch.zeros(count)
            theirs = param.double()
            betas = (settings.get("beta1", 0.9), settings.get("beta2", 0.999))
            optimizer = torch.optim.AdamW(
                [theirs], 0.05, betas, settings.get("eps", 1e-8), settings.get("weight_decay", 0)
            )
            for step in range(1, 5):
                grad = normal(count, dtype=dtype, size=10.0**-step)
                theirs.copy_(param)
                theirs.grad = grad.double()
                optimizer.step()
                schedule = (
                    {"lr": 0.05, "step": step}
                    if step % 2
                    else {"lr": torch.tensor([0.05]), "step": ints([step])}
                )
                self.call("adamw", param=param, grad=grad, m=m, v=v, **schedule, **settings)
                self.assert_elements(param, theirs)
                self.assert_rows(m, optimizer.state[theirs]["exp_avg"])
                self.assert_rows(v, optimizer.state[theirs]["exp_avg_sq"])

        settings = ({}, {"beta1": 0.0, "beta2": 0.95, "eps": 1e-3, "weight_decay": 0.3})
        self.each(check, count=(5, 4107), dtype=FLOATS, place=(torch.clone, misaligned), settings=settings)

    def test_bad_settings_change_nothing(self):
        named = {name: torch.ones(20) for name in ("param", "grad", "m", "v")}
        self.assert_refused("step", "adamw", lr=0.1, step=0, **named)
        self.assert_refused("beta2 is 1", "adamw", lr=0.1, step=1, beta2=1.0, **named)
        self.assert_fault(FAULT_VALUE, "step[0]", "adamw", lr=0.1, step=ints([0]), **named)
        self.assert_fault(FAULT_VALUE, "lr[0]", "adamw", lr=torch.tensor([torch.nan]), step=1, **named)
        self.assertTrue(all(tensor.eq(1).all() for tensor in named.values()))


class CrossEntropy(Case):
    def check(self, logits, target, **settings):
        exact, cap = logits.double().requires_grad_(), settings.get("softcap")
        z = cap * torch.tanh(exact / cap) if cap else exact
        plain = {name: settings[name] for name in ("ignore_index", "label_smoothing") if name in settings}
        expected_lse = torch.where(target == settings.get("ignore_index", -100), 0, z.logsumexp(-1))
        expected = (
            F.cross_entropy(z, target.long(), reduction="none", **plain)
            + settings.get("z_loss", 0) * expected_lse**2
        )
        loss, lse, dloss = poisoned(len(target)), poisoned(len(target)), normal(len(target))
        self.call("cross_entropy", logits=logits, target=target, loss=loss, lse=lse, **settings)
        self.assert_elements(loss, expected.detach())
        self.assert_elements(lse, expected_lse.detach())
        self.call(
            "cross_entropy_backward",
            logits=logits,
            target=target,
            lse=lse,
            dloss=dloss,
            dlogits=logits,
            **settings,
        )
        expected.backward(dloss.double())
        self.assert_elements(logits, exact.grad)
        if logits.dtype != torch.float16:  # It rounds the gradients of a long row to subnormals.
            self.assert_rows(logits, exact.grad)

    def test_losses_and_gradients(self):
        def check(length, dtype, settings):
            target = ints(
                [0, length - 1, settings.get("ignore_index", -100), length // 3],
                (torch.int32, torch.int64)[length % 2],
            )
            self.check(normal(4, length, dtype=dtype, size=2), target, **settings)

        settings = (
            {},
            {"label_smoothing": 0.1, "ignore_index": 5},
            {"z_loss": 0.01, "softcap": 3.0, "label_smoothing": 0.2},
        )
        self.each(check, length=(77, 2104, 20000), dtype=FLOATS, settings=settings)
        self.each(check, length=(128256,), dtype=FLOATS[1:], settings=settings[:2])

    def test_masks_and_far_rows(self):
        logits = normal(3, 5000, dtype=BF16)
        logits[0, :4000], logits[1, 8:] = -torch.inf, -torch.inf
        self.check(far_apart(logits), ints([4500, 3, 0]))

    def test_large_logits_and_ignored_nan(self):
        logits, loss = normal(2, 72) + 1e4, poisoned(2)
        expected = F.cross_entropy(logits[:1].double(), ints([3], torch.int64))
        logits[1] = torch.nan
        named = {"logits": logits, "target": ints([3, -100])}
        self.call("cross_entropy", loss=loss, **named)
        self.assert_elements(loss, torch.stack((expected, 0 * expected)))
        self.call(
            "cross_entropy_backward", lse=logits[:, 0].clone(), dloss=torch.ones(2), dlogits=logits, **named
        )
        self.assertFalse(logits[1].any())

    def test_a_target_out_of_range(self):
        for bad in (8, -1):
            named = {"logits": normal(2, 8), "target": ints([0, bad])}
            self.assert_fault(FAULT_INDEX, "target[1]", "cross_entropy", loss=poisoned(2), **named)
            named |= {"lse": normal(2), "dloss": normal(2), "dlogits": poisoned(2, 8)}
            self.assert_fault(FAULT_INDEX, "target[1]", "cross_entropy_backward", **named)


class Dropout(Case):
    def test_the_mask_is_the_contracts(self):
        def check(length, dtype, p, seed):
            x = normal(3, length, dtype=dtype)
            x[0, ::3] = torch.inf
            index = torch.arange(x.numel()).view(x.shape)
            one = torch.tensor(1.0)
            expected = torch.where(uniform(99, index, 0) >= p * one, x.float() * (one / (one - p)), 0).to(
                dtype
            )
            self.call("dropout", x=x, y=x, p=p, seed=seed)
            self.assert_bits(x, expected)

        self.each(
            check, length=(7, 4104), dtype=FLOATS, p=(0.0, 0.1, 0.9), seed=(99, ints([99]).view(torch.uint32))
        )

    def test_p_is_below_one(self):
        self.assert_refused("p is 1", "dropout", x=normal(1, 8), y=poisoned(1, 8), p=1.0)


def hadamard(x):
    """Sylvester's construction."""
    if x.shape[-1] == 1:
        return x
    low, high = hadamard(x.unflatten(-1, (2, -1))).unbind(-2)
    return torch.cat((low + high, low - high), -1)


class Hadamard(Case):
    def test_both_directions(self):
        def check(length, dtype, place):
            x, signs = place(normal(9, length, dtype=dtype)), normal(length).sign()
            y = like(x)
            self.call("hadamard", x=x, y=y, scale=0.25)
            self.assert_rows(y, hadamard(x.double()) / 4)
            self.call("hadamard", x=x, y=y, signs=signs)
            self.assert_rows(y, hadamard(x.double() * signs) / length**0.5)
            self.call("hadamard", x=y, y=y, signs=signs, inverse=True)
            self.assert_rows(y, x.double())

        self.each(check, length=(1, 4, 8, 64, 128, 512, 8192), dtype=FLOATS, place=(torch.clone, misaligned))

    def test_the_matrix(self):
        x, i = torch.eye(256), torch.arange(256)
        self.call("hadamard", x=x, y=x, scale=1.0)
        parity = sum((i[:, None] & i) >> bit & 1 for bit in range(8)) % 2
        self.assert_bits(x, 1 - 2 * parity.float())

    def test_other_lengths_are_refused(self):
        for length, cause in ((96, "a power of two"), (0, "a power of two"), (16384, "at most 8192")):
            self.assert_refused(cause, "hadamard", x=normal(1, length), y=poisoned(1, length))
