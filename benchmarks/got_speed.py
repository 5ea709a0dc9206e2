"""GOTLoss against Algorithms 1 to 3 as written: python benchmarks/got_speed.py [--device cuda]"""

import argparse
import itertools
import statistics
import time

import torch
from torch.nn.functional import normalize
from torch.profiler import ProfilerActivity, profile

from pot_kpg.nn import GOTLoss

BATCH, REGIONS, TOKENS, FEATURES, LAM = 128, 36, 20, 1024, 0.5


def tokens(kind, features=FEATURES, batch=BATCH):
    """Independent noise, or noisy mixtures of eight topics that an example's two sides share."""
    generator = torch.Generator().manual_seed(0)
    topics = torch.randn(batch, 8, features, generator=generator) * (kind == "topics")
    return [
        (3 * torch.randn(batch, n, 8, generator=generator)).softmax(2) @ topics
        + 0.5 * torch.randn(batch, n, features, generator=generator)
        for n in (REGIONS, TOKENS)
    ]


def matrices(x, y):
    x, y = normalize(x, dim=2), normalize(y, dim=2)
    return 1 - x @ y.mT, (x @ x.mT - 0.1).relu(), (y @ y.mT - 0.1).relu()


def pseudo_cost(Cx, Cy, T):
    return Cx.square().mean(2)[:, :, None] + Cy.square().mean(2)[:, None] - 2 * Cx @ T @ Cy.mT


def algorithm_1(C, beta=0.5, steps=20):
    _, n, m = C.shape
    A, T, sigma = torch.exp(-C / beta), torch.ones_like(C), torch.ones_like(C[:, :1]).mT / m
    for _ in range(steps):
        Q = A * T
        delta = 1 / (n * (Q @ sigma))
        sigma = 1 / (m * (Q.mT @ delta))
        T = delta * Q * sigma.mT
    return T


def transcription(x, y, through_plan=True, lam=LAM):
    C, Cx, Cy = matrices(x, y)
    T = torch.full_like(C, 1 / C[0].numel())
    with torch.set_grad_enabled(through_plan):
        for _ in range(5):
            T = algorithm_1(lam * C + (1 - lam) * pseudo_cost(Cx, Cy, T))
    return (T * (lam * C + (1 - lam) * pseudo_cost(Cx, Cy, T))).sum((1, 2)).mean(), T.detach()


def accuracy(x, y, T, lam=LAM):
    """The stated objective and the L1 error of the marginals, as means over the batch."""
    (C, Cx, Cy), T = matrices(x.detach().double(), y.detach().double()), T.double()
    objective = (T * (lam * C + (1 - lam) * pseudo_cost(Cx, Cy, T))).sum((1, 2))
    error = sum((T.sum(axis) - 1 / T.shape[3 - axis]).abs().sum(1) for axis in (1, 2))
    return f"objective {objective.mean():.5f}, marginal error {error.mean():.0e}"


def peak_megabytes(step, device):
    """Of the tensors that a step allocates, the gradients among them."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        step()
    events = [e for e in run.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events)) / 1e6


def main(device):
    ours = GOTLoss(LAM)
    losses = {
        "GOTLoss": lambda x, y: ours(x, y, return_plan=True),
        "transcription": transcription,
        "transcription, plan detached": lambda x, y: transcription(x, y, through_plan=False),
    }
    for kind in ("topics", "noise"):
        x, y = (z.to(device).requires_grad_() for z in tokens(kind))

        def step(loss, x=x, y=y):
            started = time.perf_counter()
            torch.autograd.grad(loss(x, y)[0], (x, y))[0][0, 0, 0].item()  # waits for the device
            return time.perf_counter() - started

        rounds = [[step(loss) for loss in losses.values()] for _ in range(25)][5:]
        times = [statistics.median(column) for column in zip(*rounds, strict=True)]
        for (name, loss), seconds in zip(losses.items(), times, strict=True):
            megabytes = peak_megabytes(lambda loss=loss, step=step: step(loss), device)
            print(
                f"{kind:7}{name:29}{1e3 * seconds:6.1f} ms {seconds / times[0]:5.2f}x "
                f"{megabytes:5.0f} MB  {accuracy(x, y, loss(x, y)[1])}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    main(parser.parse_args().device)
