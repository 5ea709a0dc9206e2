"""The losses under checkpointing, compilation, distributed training and torch's transforms."""

import copy
import pickle

import pytest
import torch
import torch.distributed.checkpoint as distributed_checkpoint
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pot_kpg as kpg
from pot_kpg.nn import GOTLoss, KeypointLoss, _recomputation

both_modes = pytest.mark.parametrize("reentrant", [False, True])


def batch(seed, rows=9):
    generator = torch.Generator().manual_seed(seed)
    xs, xt, logits = (
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in ((rows, 4), (12, 4), (12, 3))
    )
    return xs, torch.arange(rows) % 3, xt, logits


def tokens(seed, rows=9):
    xs, _, xt, _ = batch(seed, rows)
    return xs[None], xt[None]


def in_turn(loss, call, batches):
    for one in batches:
        call(lambda *one: loss(*one) ** 2, *one).backward()


def one_backward(loss, call, batches):
    sum(call(lambda *one: loss(*one) ** 2, *one) for one in batches).backward()


def oldest_first_and_twice(loss, call, batches):
    for value in 2 * [call(loss, *one) for one in batches]:
        value.backward(retain_graph=True)


def one_checkpoint(loss, call, batches):
    def total(*flat):
        return sum(loss(*flat[k : k + 4]) ** 2 for k in range(0, len(flat), 4))

    call(total, *(tensor for one in batches for tensor in one)).backward()


def changing_modes(loss, call, batches):
    values = [call(loss.train(k % 2 == 1), *one) for k, one in enumerate(batches)]
    with torch.no_grad():
        loss.train()(*batches[-1])
    sum(values).backward()


def train(schedule, seeds, reentrant=None):
    def call(function, *inputs):
        if reentrant is None:
            return function(*inputs)
        return checkpoint(function, *inputs, use_reentrant=reentrant)

    loss, batches = KeypointLoss(3), [batch(seed) for seed in seeds]
    loss(*batch(0))
    schedule(loss, call, batches)
    return loss.state_dict(), [t.grad for one in batches for t in one if t.requires_grad]


@both_modes
@pytest.mark.parametrize("seeds", [(1, 2, 3), (1, 1, 1)], ids=str)
@pytest.mark.parametrize(
    "schedule", [in_turn, one_backward, oldest_first_and_twice, one_checkpoint, changing_modes]
)
def test_checkpointing_changes_neither_gradients_nor_centres(schedule, seeds, reentrant):
    """This also fails if torch changes the private names by which a repeated call is found."""
    if schedule is one_checkpoint and len(set(seeds)) == 1 and not reentrant:
        with pytest.raises(RuntimeError, match="twice in one checkpoint"):
            train(schedule, seeds, reentrant)
    else:
        assert_close(train(schedule, seeds, reentrant), train(schedule, seeds), rtol=0, atol=1e-15)


@both_modes
def test_the_same_batch_updates_the_centres_twice(reentrant):
    old, new = (batch(seed)[0][::3].mean(0) for seed in (0, 1))
    centres = train(in_turn, (1, 1), reentrant)[0]["centres"]
    assert_close(centres[0, 0], 0.7**2 * old + (1 - 0.7**2) * new)


@both_modes
def test_a_call_that_is_no_longer_remembered_is_refused(reentrant, monkeypatch):
    monkeypatch.setattr(_recomputation, "_MOST_CALLS", 2)
    with pytest.raises(RuntimeError, match="activation checkpointing"):
        train(one_backward, (1, 2, 3), reentrant)


@both_modes
@pytest.mark.parametrize("seeds", [(1,), (1, 2), (1, 1)], ids=str)
def test_a_loss_that_is_built_inside_the_checkpoint_starts_afresh(seeds, reentrant):
    def total(*flat):
        loss = KeypointLoss(3)
        return sum(loss(*flat[k : k + 4]) ** 2 for k in range(0, len(flat), 4))

    plain, repeated = ([tensor for seed in seeds for tensor in batch(seed)] for _ in range(2))
    total(*plain).backward()
    checkpoint(total, *repeated, use_reentrant=reentrant).backward()
    assert_close([t.grad for t in repeated], [t.grad for t in plain], rtol=0, atol=1e-15)


def test_calls_leave_nothing_in_a_pickle():
    loss = KeypointLoss(3)
    loss(*batch(0))
    size = len(pickle.dumps(loss))
    loss(*batch(1))
    assert len(pickle.dumps(loss)) < size + 50


@both_modes
def test_got_loss_under_checkpointing(reentrant):
    plain, again = batch(0), batch(0)
    GOTLoss()(plain[0][None], plain[2][None]).backward()
    checkpoint(GOTLoss(), again[0][None], again[2][None], use_reentrant=reentrant).backward()
    assert_close(again[0].grad, plain[0].grad)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.parametrize(("loss", "draw"), [(KeypointLoss(3), batch), (GOTLoss(n_iter=1), tokens)])
@pytest.mark.filterwarnings("ignore:A plan has seldom converged")
def test_compiling_changes_nothing_at_any_batch_size(loss, draw):
    compiled = torch.compile(
        copy.deepcopy(loss), backend="eager", fullgraph=isinstance(loss, GOTLoss)
    )
    for rows in (6, 7):
        inputs = draw(rows, rows)
        values = compiled(*inputs), loss(*inputs)
        assert_close(*values)
        assert_close(*(torch.autograd.grad(value, inputs[0]) for value in values))


@pytest.mark.parametrize(
    ("loss", "draw"),
    [(KeypointLoss(3), batch), (KeypointLoss(3, alpha=1), batch)]
    + [(GOTLoss(lam), tokens) for lam in (0, 0.5, 1)],
)
def test_second_derivatives_are_refused(loss, draw):
    inputs = draw(0)
    (gradient,) = torch.autograd.grad(loss(*inputs), inputs[0], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        gradient.square().sum().backward()


def test_got_loss_refuses_a_hessian_by_torch_func():
    x, y = tokens(0)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.func.grad(lambda x: torch.func.grad(GOTLoss())(x, y).square().sum())(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_keypoint_loss_refuses_transforms_before_it_moves_the_centres():
    loss, (xs, *rest) = KeypointLoss(3), batch(0)
    with pytest.raises(ValueError, match="torch.func"):
        torch.func.grad(loss)(xs, *rest)
    with pytest.raises(ValueError, match="torch.func"):
        torch.func.vmap(lambda xs: loss(xs, *rest))(xs[None])
    with forward_ad.dual_level(), pytest.raises(ValueError, match="forward-mode"):
        loss(forward_ad.make_dual(xs.detach(), xs.detach()), *rest)
    assert not loss.seen.any()


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_loads_into_a_new_loss(tmp_path):
    trained, new = (KeypointLoss(3, n_features=4).double() for _ in range(2))
    trained(*batch(0))
    distributed_checkpoint.save(trained.state_dict(), checkpoint_id=tmp_path)
    state = new.state_dict()
    distributed_checkpoint.load(state, checkpoint_id=tmp_path)
    new.load_state_dict(state)
    assert new(*batch(1)) == trained(*batch(1))


def test_n_features_fixes_the_shape_and_changes_no_value():
    free, fixed = KeypointLoss(3), KeypointLoss(3, n_features=4)
    fixed.load_state_dict(free.state_dict())
    assert fixed.centres.shape == (2, 3, 4) and fixed(*batch(0)) == free(*batch(0))
    with pytest.raises(RuntimeError, match="size mismatch for centres"):
        KeypointLoss(3, n_features=5).load_state_dict(free.state_dict())
    with pytest.raises(ValueError, match="xs must be .*features=5"):
        KeypointLoss(3, n_features=5)(*batch(0))


@pytest.mark.parametrize(
    ("make", "name"),
    [(GOTLoss, name) for name in ("lam", "threshold", "n_iter", "tol", "shared")]
    + [
        (lambda **settings: KeypointLoss(3, **settings), name)
        for name in ("mass", "alpha", "feature_weight", "label_weight", "momentum", "rho")
    ],
)
def test_a_setting_cannot_be_a_parameter(make, name):
    parameter, loss = torch.nn.Parameter(torch.tensor(1.0)), make()
    with pytest.raises(ValueError, match=name):
        make(**{name: parameter})
    with pytest.raises(ValueError, match=name):
        setattr(loss, name, parameter)
    setattr(loss, name, 1)
    assert getattr(loss, name) == 1


def test_the_gradient_of_an_unconverged_plan_says_so():
    x, y = tokens(0)
    value = GOTLoss(n_iter=3)(x, y)
    with pytest.warns(kpg.ConvergenceWarning, match="not the derivative"):
        value.backward()
    with pytest.warns(kpg.ConvergenceWarning, match="tol=1e-06.*not the derivative"):
        assert GOTLoss(tol=1e-6)(x, y) == GOTLoss()(x, y)
    loss, step = GOTLoss(n_iter=400, tol=1e-6), 1e-6 * tokens(1)[0]
    (gradient,) = torch.autograd.grad(loss(x, y), x)
    assert_close(
        2 * (gradient * step).sum(), loss(x + step, y) - loss(x - step, y), rtol=1e-4, atol=0
    )


def test_what_would_not_fit_is_refused_before_the_centres_move(monkeypatch):
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "0.1")
    loss, X = KeypointLoss(3), torch.ones(2000, 3)
    with pytest.raises(kpg.TooLargeError, match="KeypointLoss on 2,000 x 2,000"):
        loss(X, torch.arange(2000) % 3, X, X)
    assert not loss.seen.any()
    with pytest.raises(kpg.TooLargeError, match="GOTLoss on 2,000 x 2 tokens"):
        GOTLoss()(X[None], X[None, :2])
