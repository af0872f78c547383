"""Linear attention and its relatives in PyTorch, 64 tokens at a time. Tensors are [..., L, D]."""

import torch
import torch.nn.functional as F

CHUNK = 64


def chunks(x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(-2, (-1, min(CHUNK, x.shape[-2])))


def between(sums: torch.Tensor) -> torch.Tensor:
    """The decay from each place to each later one, from summed logs [..., L, 1]."""
    later = torch.ones(sums.shape[-2], sums.shape[-2], dtype=torch.bool).tril()
    return torch.where(later, sums - sums.mT, -torch.inf).exp()


def before(states: torch.Tensor, count: int = 1) -> torch.Tensor:
    """Moves each chunk's matrix that many chunks on."""
    return F.pad(states, (0, 0, 0, 0, count, 0))[..., :-count, :, :]


def decayed(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, logs: torch.Tensor) -> torch.Tensor:
    q, k, v, sums = chunks(q), chunks(k), chunks(v), chunks(logs[..., None]).cumsum(-2)
    added = k.mT @ (v * (sums[..., -1:, :] - sums).exp().to(v.dtype))
    states = (between(sums[..., -1, :].cumsum(-2)).to(v.dtype) @ added.flatten(-2)).view_as(added)
    within = (q @ k.mT * between(sums).to(v.dtype)) @ v
    return (within + q @ before(states) * sums.exp().to(v.dtype)).flatten(-3, -2)


def based(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    def features(x: torch.Tensor) -> torch.Tensor:
        squares = (x[..., None] * x[..., None, :]).flatten(-2) / 32**0.5
        return torch.cat((torch.ones_like(x[..., :1]), x / 2, squares), -1)

    q, k, v = chunks(q), chunks(k), chunks(v)
    s = q @ k.mT / 4
    return ((1 + s + s * s / 2).tril() @ v + features(q) @ before((features(k).mT @ v).cumsum(-3))).flatten(
        -3, -2
    )


def hedgehog(t: dict[str, torch.Tensor]) -> torch.Tensor:
    def features(name: str) -> torch.Tensor:
        projected = t[name] @ t[f"{name}_map"]
        return chunks(torch.cat((projected.softmax(-1), (-projected).softmax(-1)), -1).clamp_min(1e-6))

    q, k, v = chunks(t["q"]), chunks(t["k"]), chunks(F.pad(t["v"], (0, 1), value=1))
    far = features("q") @ before((features("k").mT @ v).cumsum(-3), 2)
    key, query = torch.arange(-CHUNK, CHUNK), torch.arange(CHUNK)[:, None]
    hidden = (key > query) | (key + CHUNK * torch.arange(q.shape[-3])[:, None, None] < 0)
    scores = (q @ torch.cat((before(k), k), -2).mT).masked_fill(hidden, -torch.inf)
    near = ((scores - scores.amax(-1, keepdim=True)) / 128**0.5).exp() @ torch.cat((before(v), v), -2)
    sums = t["beta"][:, None, None, None] * near + t["alpha"][:, None, None, None] * far
    return (sums[..., :-1] / (sums[..., -1:] + 1e-6)).flatten(-3, -2)


def delta_rule(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    logs: torch.Tensor,
    beta: torch.Tensor,
    state: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """In f32. The state is [..., Dk, Dv]."""
    q, k, v, beta, sums = (chunks(x.float()) for x in (q, k, v, beta[..., None], logs[..., None]))
    sums = sums.cumsum(-2)
    couplings = beta * (k @ k.mT * between(sums)).tril(-1)
    solver = beta * torch.eye(q.shape[-2])
    if q.shape[-2] > 1:
        solver = torch.linalg.solve_triangular(couplings, solver, upper=False, unitriangular=True)
    ends = sums[..., -1:, :]
    parts = (
        solver @ v,
        solver @ (k * sums.exp()),
        q * sums.exp(),
        q @ k.mT * between(sums),
        k * (ends - sums).exp(),
        ends.exp(),
    )
    outputs = []
    for values, recall, queries, scores, keys, decay in zip(
        *(part.unbind(-3) for part in parts), strict=True
    ):
        written = values - recall @ state
        outputs.append(queries @ state + scores @ written)
        state = state * decay + keys.mT @ written
    return torch.cat(outputs, -2), state
