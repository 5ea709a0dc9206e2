"""On a GPU, the solvers and the losses give the CPU's values and gradients."""

import contextlib
import copy
import warnings

import pytest
import torch
from torch.testing import assert_close
from views import encoded

import pot_kpg as kpg
from pot_kpg.nn import GOTLoss, KeypointLoss

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

FORMS = [(1, True), (0.5, True), (0.5, False), (0, True)]
K = [(0, 1), (2, 3), (5, 0)]
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
halves = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_same_on_both(function, *inputs):
    """`function` returns a value, which is differentiated, and any other tensors."""

    def outputs(device):
        moved = [t.to(device, copy=True).requires_grad_(t.is_floating_point()) for t in inputs]
        value, *rest = function(*moved)
        return value, *rest, *torch.autograd.grad(value, [t for t in moved if t.requires_grad])

    tolerance = 1e-4 if inputs[0].dtype == torch.float32 else 1e-7
    for got, expected in zip(outputs("cuda"), outputs("cpu"), strict=True):
        assert got.is_cuda
        assert_close(got.cpu(), expected, rtol=tolerance, atol=tolerance / 10)


@contextlib.contextmanager
def waits():
    """Yields a list that ends with an item for each time that the host waited for the device."""
    found = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
    found += [w for w in caught if "called a synchronizing" in str(w.message)]


def padded(dtype):
    x, y = torch.randn(4, 9, 16, dtype=dtype), torch.randn(4, 7, 16, dtype=dtype)
    x_mask = torch.arange(9) < torch.tensor([[9], [1], [4], [6]])
    y_mask = torch.arange(7) < torch.tensor([[3], [7], [5], [1]])
    x[~x_mask], y[~y_mask] = torch.nan, torch.inf
    return x, y, x_mask, y_mask


def labelled(dtype):
    xs, xt, logits = (torch.randn(shape, dtype=dtype) for shape in ((20, 8), (15, 8), (15, 4)))
    return xs, torch.arange(20) % 3, xt, logits


@dtypes
@pytest.mark.parametrize(("lam", "shared"), FORMS)
def test_got_loss(lam, shared, dtype):
    def function(*batch):
        loss, plans = GOTLoss(lam, shared)(*batch, return_plan=True)
        return loss, *([plans] if shared else plans)

    assert_same_on_both(function, *padded(dtype))


@halves
def test_got_loss_under_autocast(half):
    x, y, *masks = (t.cuda() for t in padded(torch.float32))
    projected = GOTLoss(g1=torch.nn.Linear(16, 8), g2=torch.nn.Linear(16, 8)).cuda()
    for loss, tolerance in ((GOTLoss(), 1e-6), (projected, 1e-2)):
        with torch.autocast("cuda", half):
            value = loss(x.requires_grad_(), y, *masks)
        assert_close(value, loss(x, y, *masks), rtol=tolerance, atol=0)
        assert all(g.isfinite().all() for g in torch.autograd.grad(value, [x, *loss.parameters()]))


@pytest.mark.parametrize("masks", [0, 1, 2])
@pytest.mark.parametrize(("lam", "shared"), FORMS)
def test_got_loss_waits_only_to_check_each_mask(lam, shared, masks):
    x, y, *real = (t.cuda() for t in padded(torch.float32))
    with waits() as found:
        GOTLoss(lam, shared)(x.requires_grad_(), y, *real[:masks]).backward()
    assert len(found) == masks


@dtypes
@pytest.mark.parametrize("mass", [0.6, 1])
def test_keypoint_loss(mass, dtype):
    def function(xs, ys, xt, logits):
        loss = KeypointLoss(4, mass=mass)
        loss(xs + 1, ys, xt - 1, logits)
        return loss(xs, ys, xt, logits), loss.centres, loss.seen

    assert_same_on_both(function, *labelled(dtype))


@halves
def test_keypoint_loss_under_autocast(half):
    xs, ys, xt, logits = (t.cuda() for t in labelled(half))
    with torch.autocast("cuda", half):
        value = KeypointLoss(4).cuda()(xs.requires_grad_(), ys, xt, logits)
    assert_close(value, KeypointLoss(4)(xs.double(), ys, xt, logits).float())
    assert torch.autograd.grad(value, xs)[0].isfinite().all()


def test_centres_cross_devices():
    batch, loss = labelled(torch.float32), KeypointLoss(4)
    expected, restored = loss(*batch), KeypointLoss(4).cuda()
    restored.load_state_dict(loss.state_dict())
    for moved in (restored, copy.deepcopy(loss).cuda()):
        assert moved.centres.is_cuda
        assert_close(moved.eval()(*(t.cuda() for t in batch)).cpu(), expected)


@dtypes
def test_ipot(dtype):
    M = torch.rand(9, 7, dtype=dtype)
    assert_close(kpg.ipot(None, None, M.cuda()), kpg.ipot(None, None, M).cuda())


@dtypes
@pytest.mark.parametrize("options", [{}, {"shared": False}, {"K": K}, {"reg": 0.05}], ids=str)
def test_graph_ot(options, dtype):
    def function(x, y):
        result = kpg.graph_ot(x, y, **options)
        return result.value, result.plan, result.plan_gw, result.wd, result.gwd

    assert_same_on_both(function, torch.randn(9, 6, dtype=dtype), torch.randn(7, 6, dtype=dtype))


@dtypes
@pytest.mark.parametrize("reg", [None, 0.05])
def test_kpg_rl(reg, dtype):
    def function(x, y):
        problem = None, None, None, kpg.guiding_matrix(x, y, K), K
        return kpg.kpg_rl2(*problem, reg=reg), kpg.kpg_rl(*problem, reg=reg)

    assert_same_on_both(function, torch.randn(9, 6, dtype=dtype), torch.randn(7, 4, dtype=dtype))


@halves
def test_autocast_does_not_reach_the_solvers(half):
    x, y = torch.randn(9, 6, device="cuda"), torch.randn(7, 6, device="cuda")

    def solve():
        G = kpg.guiding_matrix(x, y, K)
        return (
            kpg.graph_ot(x, y, K=K).value,
            kpg.kpg_rl2(None, None, None, G, K, reg=0.05),
            kpg.ipot(None, None, G),
        )

    with torch.autocast("cuda", half):
        inside = solve()
    assert_close(inside, solve())


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"mass": 0.7}, {"unbalanced": 0.1}, {"model": "gw"}], ids=str
)
def test_the_device_route_gives_the_hosts_plan(options, lazy):
    data = kpg.datasets.make_blobs(400, random_state=0)
    Xs, Xt = (torch.tensor(X, device="cuda") for X in (data.Xs, data.Xt))
    got = kpg.solve_sample(Xs, Xt, data.K, reg=0.02, lazy=lazy, **options)
    expected = kpg.solve_sample(data.Xs, data.Xt, data.K, reg=0.02, **options)
    pushed = got.push(Xs)
    assert got.converged and pushed.is_cuda
    assert_close(pushed.cpu(), torch.tensor(expected.push(data.Xs)), rtol=0, atol=1e-6)


def test_match(rng):
    views = encoded(rng)
    found = kpg.match(*(torch.tensor(X, device="cuda") for X in views[:2]), views.K)
    assert views.accuracy(found) > 0.98 and found.reliable
