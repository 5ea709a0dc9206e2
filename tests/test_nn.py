"""The training losses, against the exact solvers, POT and finite differences."""

import copy
import subprocess
import sys

import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import pot_kpg as kpg
from pot_kpg.nn import GOTLoss, KeypointLoss

FORMS = [(1, True), (0.5, True), (0.5, False), (0, True)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def matrices(x, y):
    x, y = (z.detach().double().numpy() for z in (x, y))
    graphs = (np.maximum(0.9 - ot.dist(z, z, "cosine"), 0) for z in (x, y))
    return ot.dist(x, y, "cosine"), *graphs


@pytest.mark.parametrize(("lam", "shared"), FORMS)
def test_the_loss_is_the_objective_of_feasible_plans(lam, shared):
    x, y = leaves((4, 7, 5), (4, 6, 5))
    losses, plans = GOTLoss(lam, shared, "none")(x, y, return_plan=True)
    for k, (nodes, links) in enumerate(zip(*((plans, plans) if shared else plans), strict=True)):
        (C, A, B), nodes, links = matrices(x[k], y[k]), nodes.numpy(), links.numpy()
        gw = np.einsum("ikjl,ij,kl", np.subtract.outer(A, B) ** 2, links, links)
        assert losses[k].item() == pytest.approx(lam * np.vdot(nodes, C) + (1 - lam) * gw)
        for T in (nodes, links):
            assert T.min() >= 0
            assert_allclose(T.sum(1), 1 / 7, rtol=1e-12)
            assert_allclose(T.sum(0), 1 / 6, rtol=1e-12)
    assert_close(GOTLoss(lam, shared, "sum")(x, y), 4 * GOTLoss(lam, shared)(x, y))


@pytest.mark.parametrize("shape", [(3, 2, 4), (12, 9, 3), (36, 20, 64), (80, 100, 8)])
@pytest.mark.parametrize(("n_iter", "gap"), [(10, 5e-3), (300, 1e-4)])
def test_the_wasserstein_term_approaches_emd_from_above(shape, n_iter, gap):
    m, n, d = shape
    x, y = leaves((6, m, d), (6, n, d), dtype=torch.float32)
    exact = [ot.emd2([], [], matrices(*pair)[0]) for pair in zip(x, y, strict=True)]
    excess = GOTLoss(1, reduction="none", n_iter=n_iter)(x, y).detach().numpy() - exact
    assert excess.min() > -1e-6 and excess.mean() < gap


@pytest.mark.parametrize("tokens", [2, 3, 12])
@pytest.mark.parametrize("features", [8, 500])
def test_a_graph_matches_its_shuffled_copy(tokens, features):
    (x,) = leaves((8, tokens, features))
    assert GOTLoss(0)(x, x[:, torch.randperm(tokens)]) < 1e-4


@pytest.mark.parametrize(("lam", "shared"), FORMS)
def test_gradients_agree_with_finite_differences_at_convergence(lam, shared):
    x, y, dx, dy = leaves((3, 5, 4), (3, 4, 4), (3, 5, 4), (3, 4, 4))
    loss = GOTLoss(lam, shared, n_iter=300)
    gx, gy = torch.autograd.grad(loss(x, y), (x, y))
    slope = (loss(x + 1e-6 * dx, y + 1e-6 * dy) - loss(x - 1e-6 * dx, y - 1e-6 * dy)) / 2e-6
    assert_close((gx * dx).sum() + (gy * dy).sum(), slope, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("projected", [False, True])
@pytest.mark.parametrize(("lam", "shared"), FORMS)
def test_padding_makes_no_difference(lam, shared, projected):
    x, y = leaves((5, 7, 6), (5, 6, 6))
    g1, g2 = (torch.nn.Linear(6, 4).double() if projected else None for _ in range(2))
    loss = GOTLoss(lam, shared, "none", g1=g1, g2=g2)
    x_mask = (torch.arange(7) < torch.tensor([[7], [1], [2], [5], [4]]))[:, torch.randperm(7)]
    y_mask = torch.arange(6) < torch.tensor([[3], [6], [2], [1], [5]])
    x.data[~x_mask], y.data[~y_mask] = torch.nan, torch.inf
    together = loss(x, y, x_mask, y_mask.long())
    alone = torch.cat([loss(x[k, None, x_mask[k]], y[k, None, y_mask[k]]) for k in range(5)])
    assert_close(together, alone, rtol=1e-9, atol=1e-12)
    inputs = [x, y, *(loss.parameters() if lam else ())]
    assert_close(*(torch.autograd.grad(losses.sum(), inputs) for losses in (together, alone)))


def test_padding_does_not_reach_a_projection_that_divides_by_the_length():
    class Unit(torch.nn.Linear):
        def forward(self, tokens):
            tokens = super().forward(tokens)
            return tokens / tokens.norm(dim=2, keepdim=True)

    x, y = leaves((1, 5, 3), (1, 4, 3))
    loss, real = GOTLoss(g2=Unit(3, 3, bias=False).double()), torch.tensor([[0, 1, 0, 1]]) > 0
    y.data[~real] = torch.nan
    values = loss(x, y, y_mask=real), loss(x, y[:, real[0]])
    assert_close(*(torch.autograd.grad(v, [x, y, *loss.parameters()]) for v in values))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(("lam", "shared"), FORMS)
def test_vmap_gives_each_example_its_gradient(lam, shared):
    x, y = leaves((3, 5, 4), (3, 6, 4))
    loss = GOTLoss(lam, shared, "sum")
    each = torch.func.vmap(torch.func.grad(loss))(x[:, None], y[:, None])
    assert_close(each[:, 0], torch.autograd.grad(loss(x, y), x)[0])


def test_projections_give_the_cost_and_not_the_graphs():
    x, y = leaves((1, 5, 3), (1, 4, 6))
    g1, g2 = torch.nn.Linear(3, 4).double(), torch.nn.Linear(6, 4).double()
    loss, (T,) = GOTLoss(0.7, g1=g1, g2=g2)(x, y, return_plan=True)
    T = T.numpy()
    A, B = (matrices(z[0], z[0])[1] for z in (x, y))
    gw = np.einsum("ikjl,ij,kl", np.subtract.outer(A, B) ** 2, T, T)
    assert loss.item() == pytest.approx(
        0.7 * np.vdot(T, matrices(g1(x[0]), g2(y[0]))[0]) + 0.3 * gw
    )


def test_zero_tokens_are_harmless_and_nan_tokens_show():
    x, y = leaves((3, 4, 5), (3, 1, 5))
    x.data[0, 1], x.data[1], y.data[1] = 0, 0, 0
    losses = GOTLoss(reduction="none")(x, y)
    exact = [kpg.graph_ot(*pair).value for pair in zip(x, y, strict=True)]
    assert_close(losses, torch.stack(exact))
    assert_close(*(torch.autograd.grad(total, (x, y)) for total in (losses.sum(), sum(exact))))
    x.data[2, 0, 0] = torch.nan
    assert GOTLoss(reduction="none")(x, y).isnan().tolist() == [False, False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_autocast_and_low_precision(dtype):
    x, y = leaves((4, 7, 16), (4, 6, 16), dtype=dtype)
    with torch.autocast("cpu", torch.bfloat16):
        loss = GOTLoss()(x, y)
        loss.backward()
    assert loss.dtype == torch.float32 and x.grad.dtype == dtype and x.grad.isfinite().all()
    assert_close(loss, GOTLoss()(x.double(), y.double()).float())


@pytest.mark.parametrize(("lam", "shared"), FORMS)
def test_it_stays_on_the_device_and_reads_no_value(lam, shared):
    x = torch.empty(2, 4, 3, device="meta", requires_grad=True)  # has no values to read
    GOTLoss(lam, shared)(x, x).backward()
    assert x.grad.device.type == "meta"


def test_memory_does_not_grow_with_the_iterations():
    def saved(n_iter):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            GOTLoss(n_iter=n_iter)(*leaves((2, 4, 3), (2, 5, 3)))
        return sum(sizes)

    assert saved(2) == saved(30) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x_mask": torch.tensor([[1, 0, 0], [0, 0, 0]])}, "x_mask leaves example 1 with no real"),
        ({"y_mask": torch.tensor([[0, 0, -1e9]] * 2)}, "y_mask must be True or 1"),
        ({"y_mask": torch.ones(2, 4)}, r"y_mask must be .* \(batch=2, tokens=3\)"),
        ({"x": torch.ones(3, 4)}, r"x must be .* \(batch, tokens, features\)"),
        ({"y": torch.ones(2, 3, 5)}, "x and y have 4 and 5. Give projections"),
    ],
)
def test_got_loss_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        GOTLoss()(**{"x": torch.ones(2, 3, 4), "y": torch.ones(2, 3, 4)} | arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shared": "none"}, "shared must be True or False"),
        ({"g1": 4}, "g1 must be a module"),
        ({"g2": torch.nn.Linear}, "g2 must be a module"),
        ({"g1": torch.nn.Conv1d(3, 1, 1)}, r"g1\(x\) must be .* \(batch=2, tokens=3, features\)"),
    ],
)
def test_got_loss_refuses_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        GOTLoss(**settings)(torch.ones(2, 3, 4), torch.ones(2, 3, 4))


def test_the_losses_print_their_settings():
    assert "lam=0.3, shared=True, reduction='mean'" in repr(GOTLoss(0.3))
    assert "n_classes=4, mass=0.6" in repr(KeypointLoss(4))


def batch(classes=(0, 1, 2)):
    xs, xt, logits = leaves((9, 4), (12, 4), (12, 4))
    classes = torch.tensor(classes)
    logits.data[torch.arange(12), classes[torch.arange(12) % len(classes)]] += 10
    return xs, classes[torch.arange(9) % len(classes)], xt, logits


@pytest.mark.parametrize("mass", [0.6, 1])
def test_keypoint_loss_is_partial_transport_on_the_blended_cost(mass):
    xs, ys, xt, logits = (tensor.detach() for tensor in batch())
    loss = KeypointLoss(4, mass=mass, alpha=0.3, feature_weight=0.2, label_weight=0.1)
    relations = []
    for X, y in ((xs, ys), (xt, logits.argmax(1))):
        X = torch.cat([X, torch.stack([X[y == c].mean(0) for c in range(3)])])
        C = torch.cdist(X, X) ** 2
        relations.append((-C[:-3, -3:] / (0.1 * C.max())).softmax(1))
    p, q = relations[0][:, None], relations[1][None]
    G = (p * (2 * p / (p + q)).log() + q * (2 * q / (p + q)).log()).sum(2) / 2
    C = 0.2 * torch.cdist(xs, xt) ** 2 - 0.1 * logits.log_softmax(1)[:, ys].T
    cost = (0.3 * C + 0.7 * G).numpy()
    expected = ot.partial.partial_wasserstein2(ot.unif(9), ot.unif(12), cost, mass - 1e-12)
    assert loss(xs, ys, xt, logits).item() == pytest.approx(expected)


def test_keypoint_loss_gradients():
    xs, ys, xt, logits = batch()
    loss = KeypointLoss(4)
    loss(xs, ys, xt, logits)
    loss.eval()
    assert torch.autograd.gradcheck(
        lambda xs, xt, logits: loss(xs, ys, xt, logits), (xs, xt, logits), fast_mode=True
    )


def test_centres_are_moving_averages_that_survive_saving_and_rest_in_eval():
    loss, first, second = KeypointLoss(4, momentum=0.75), batch((0, 1)), batch((1, 2))
    assert KeypointLoss(4).eval()(*first).isfinite() and KeypointLoss(4)(*batch((0,))).isfinite()
    loss(*first), loss(*second)
    old, new = ([x[y == c].mean(0) for c in range(3)] for x, y, *_ in (first, second))
    assert_close(loss.centres[0, :3], torch.stack([old[0], 0.75 * old[1] + 0.25 * new[1], new[2]]))
    assert loss.seen.tolist() == [[True, True, True, False]] * 2
    saved, restored = copy.deepcopy(loss.state_dict()), torch.nn.ModuleList([KeypointLoss(4)])
    restored.load_state_dict(torch.nn.ModuleList([loss]).state_dict())
    assert loss.eval()(*first) == restored[0].eval()(*first)
    assert_close(loss.state_dict(), saved, rtol=0, atol=0)


def test_an_averaged_copy_made_after_the_first_call_tracks_the_centres():
    loss = KeypointLoss(4)
    loss(*batch())
    averaged = torch.optim.swa_utils.AveragedModel(loss)
    loss(*batch())
    averaged.update_parameters(loss)
    assert_close(averaged.module.centres, loss.centres)


def test_a_refused_state_leaves_the_centres_alone():
    loss = KeypointLoss(4)
    loss(*batch())
    saved = copy.deepcopy(loss.state_dict())
    with pytest.raises(RuntimeError, match="size mismatch"):
        loss.load_state_dict(KeypointLoss(5).state_dict())
    assert_close(loss.state_dict(), saved)


def test_a_state_loads_after_a_call_in_inference_mode():
    loss = KeypointLoss(4)
    with torch.inference_mode():
        loss(*batch())
    loss.load_state_dict(KeypointLoss(4).state_dict())
    assert not loss.seen.any()


def test_labels_may_have_a_dtype_too_narrow_for_the_count_of_classes():
    xs, xt, logits = leaves((3, 4), (3, 4), (3, 256))
    ys = torch.tensor([0, 1, 255])
    assert KeypointLoss(256)(xs, ys.byte(), xt, logits) == KeypointLoss(256)(xs, ys, xt, logits)


def test_keypoint_loss_under_autocast():
    xs, ys, xt, logits = (t.bfloat16() if t.requires_grad else t for t in batch())
    with torch.autocast("cpu", torch.bfloat16):
        value = KeypointLoss(4)(xs, ys, xt, logits)
    assert_close(value, KeypointLoss(4)(xs.double(), ys, xt, logits).float())


def test_bad_batches_are_refused_and_leave_the_centres_alone():
    loss, (xs, ys, xt, logits) = KeypointLoss(4), batch()
    for arguments, message in [
        ((xs, ys - 1, xt, logits), "ys must hold integer labels from 0 to 3"),
        ((xs, ys, xt * torch.nan, logits), "xt holds NaN"),
        ((xs, ys, xt[:, :2], logits), "xt must be .*features=4"),
        ((xs, ys, xt, logits[:, :2]), "logits must be .*n_classes=4"),
    ]:
        with pytest.raises(ValueError, match=message):
            loss(*arguments)
    assert not loss.seen.any()


def test_without_torch_the_rest_works_and_nn_names_the_extra(torch_in_children):
    script = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name in ("torch", "jax"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch())
import pot_kpg
print(pot_kpg.graph_ot([[1.0]], [[1.0]]).converged)
pot_kpg.nn
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "True\n" and "pot_kpg[torch]" in run.stderr


def test_the_threshold_decides_the_edges():
    x = torch.tensor([[[1.0, 0], [0.6, 0.8]]])  # a cosine of 0.6, against one of 0
    for threshold, edge in ((0.2, 0.4), (0.7, 0)):
        value = GOTLoss(0, threshold=threshold)(x, torch.eye(2)[None])
        assert value.item() == pytest.approx(edge**2 / 2, abs=1e-4)


def test_rho_is_that_of_the_guiding_matrix():
    xs, ys, xt, logits = batch()
    loss = KeypointLoss(4, mass=1, alpha=0, rho=0.3)
    value = loss(xs, ys, xt, logits)
    source, target = torch.cat([loss.centres[0, :3], xs]), torch.cat([loss.centres[1, :3], xt])
    G = kpg.guiding_matrix(source, target, [(0, 0), (1, 1), (2, 2)], rho=0.3)[3:, 3:]
    assert value.item() == pytest.approx(ot.emd2([], [], G.detach().numpy()))
