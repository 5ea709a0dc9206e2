"""The names and signatures that a release promises.

A new keyword-only argument with a default passes. Add it here, and it is promised too.
"""

import inspect
from functools import reduce

import pytest

import pot_kpg as kpg

RUN = "numItermax=None, stopThr=1e-9, verbose=False, log=False"
OPTIONS = f"reg=None, mask=None, method='auto', warmstart=None, {RUN}"
RELATION = "metric='sqeuclidean', rho=0.1, divergence='js', relation='softmax'"
CONVEX = {
    "kpg_rl": f"a, b, M, G, K, *, alpha=None, {OPTIONS}",
    "kpg_rl_kp": f"a, b, M, G, K, *, alpha=0.5, {OPTIONS}",
    "partial_kpg_rl": f"a, b, M, G, K, m=None, *, alpha=None, {OPTIONS}",
    "unbalanced_kpg_rl": f"a, b, M, G, K, reg_m, *, alpha=None, {OPTIONS}",
}
SOLVERS = {
    **CONVEX,
    "kpg_rl_gw": f"a, b, C1, C2, G, K, *, alpha=0.5, G0=None, {OPTIONS}",
    "partial_kpg_rl_gw": f"a, b, C1, C2, G, K, m=None, *, alpha=0.5, G0=None, {OPTIONS}",
    **{f"reference.{name}": held.replace("1e-9", "1e-6") for name, held in CONVEX.items()},
}
CLASSIFIER = {
    "fit": "self, X, y, source=None",
    "predict": "self, X",
    "predict_proba": "self, X",
    "score": "self, X, y, sample_weight=None",
}
SIGNATURES = {
    **SOLVERS,
    **{f"{name}2": held for name, held in SOLVERS.items()},
    "guiding_matrix": f"Xs, Xt, K, *, {RELATION}",
    "keypoint_mask": "a, b, K",
    "barycentric_map": "P, X, *, inverse=False",
    "solve_sample": "Xs, Xt, K, a=None, b=None, *, model='rl', alpha=0.5, reg=None, mass=None, "
    f"unbalanced=None, {RELATION}, mask=None, method='auto', max_iter=None, tol=None, "
    "verbose=False, lazy=False, client=None",
    "ipot": f"a, b, M, *, beta=0.5, {RUN}",
    "graph_ot": "Xs, Xt, a=None, b=None, *, lam=0.5, shared=True, threshold=0.1, K=None, "
    "guidance=0.5, projections=None, reg=None, max_iter=None, tol=None",
    "match": "source, target, K=(), *, labels=None, common=None, exclude=(), by=None, "
    "anchors=None, start=None, use_rep=None, random_state=0, verbose=False",
    "match_all": "datasets, K=None, *, labels=None, use_rep=None, random_state=0, verbose=False",
    "MultiMatching.embed": "self, n_components=20",
    "MultiMatching.to_frame": "self",
    "Graph": "adjacency, *, edge_type=None",
    "Graph.from_edges": "sources, targets, *, types=None, weights=None, nodes=None, directed=False",
    "Mesh": "vertices, faces=None",
    "Matching.candidates": "self, k",
    "Matching.transfer": "self, values, nearest=False",
    "Matching.transfer_labels": "self, ys",
    "Matching.transform": "self, X",
    "Matching.affine_map": "self, kind='affine'",
    "Matching.embed": "self, n_components=20",
    "Matching.to_frame": "self, top=1, one_to_one=False",
    "Matching.suggest": "self, n",
    "audit_keypoints": "Xs, Xt, K",
    "suggest_keypoints": "X, budget, *, chosen=()",
    "KeypointClassifier": "*, relation='diffusion', classifier=None, reg='auto', rho=0.1, "
    "divergence='js'",
    **{f"KeypointClassifier.{name}": held for name, held in CLASSIFIER.items()},
    "OpenSetKeypointClassifier": "unknown_fraction='auto', unknown_label=-1, *, "
    "sort_classes=False, relation='diffusion', classifier=None, reg='auto', rho=0.1, "
    "divergence='js'",
    **{f"OpenSetKeypointClassifier.{name}": held for name, held in CLASSIFIER.items()},
    "KeypointTransport": "*, relation='diffusion', model='rl', alpha=0.5, reg='auto', mass=None, "
    "unbalanced=None, rho=0.1, divergence='js'",
    "KeypointTransport.fit": "self, Xs, ys=None, Xt=None, yt=None, *, K=None, a=None, b=None",
    "KeypointTransport.fit_transform": "self, Xs, ys=None, Xt=None, yt=None, **arguments",
    "KeypointTransport.get_feature_names_out": "self, input_features=None",
    "KeypointTransport.transform": "self, Xs",
    "KeypointTransport.inverse_transform": "self, Xt",
    "KeypointTransport.transform_labels": "self, ys, *, continuous=None",
    "KeypointTransport.inverse_transform_labels": "self, yt, *, continuous=None",
    "nn.GOTLoss": "lam=0.5, shared=True, reduction='mean', *, threshold=0.1, g1=None, g2=None, "
    "n_iter=10, tol=None",
    "nn.GOTLoss.forward": "self, x, y, x_mask=None, y_mask=None, *, return_plan=False",
    "nn.KeypointLoss": "n_classes, *, mass=0.6, alpha=0.5, feature_weight=0.01, label_weight=0.5, "
    "momentum=0.7, rho=0.1, n_features=None",
    "nn.KeypointLoss.forward": "self, xs, ys, xt, logits",
    "plot.alignment": "P, source_tokens, target_tokens, K=None, *, ax=None",
    "plot.confidence": "found, *, ax=None",
    "plot.embedding": "found, *, ys=None, yt=None, ax=None",
    "plot.convergence": "log, *, label=None, ax=None",
    "plot.heatmap": "P, K=None, *, ys=None, yt=None, ax=None",
    "plot.matching": "P, Xs, Xt, K=None, *, ys=None, yt=None, side_by_side=None, max_lines=300, "
    "ax=None",
    "reference.cross_check": "a, b, M, G, K, *, alpha=None, reg=None, mask=None, m=None, "
    "reg_m=None, C1=None, C2=None",
    "metrics.OpenSetScores": "os_star, unk, hos",
    "metrics.foscttm": "X, Y",
    "metrics.holdout_error": "transport, Xs, Xt, K, *, cv=5",
    "metrics.matching_accuracy": "P, Xt, ys, yt",
    "metrics.open_set_scores": "y_true, y_pred, *, unknown_label=-1",
    "datasets.load_two_view_digits": "*, random_state=None",
    "datasets.make_blobs": "n_per_class=20, *, noise=0.25, random_state=None",
    "datasets.make_partial_blobs": "n_per_class=10, *, noise=0.25, random_state=None",
}
EXCEPTIONS = {
    "ConvergenceWarning": UserWarning,
    "InfeasibleError": ValueError,
    "TooLargeError": MemoryError,
}


def parameters(function):
    """How each parameter is passed: by keyword alone, or at which position; and its default."""
    return {
        name: (p.kind.name, None if p.kind >= p.KEYWORD_ONLY else position, p.default)
        for position, (name, p) in enumerate(inspect.signature(function).parameters.items())
    }


def breaches(function, held):
    """The parameters of `function` that break the signature `held`."""
    promised, found = parameters(eval(f"lambda {held}: None")), parameters(function)
    harmless = {
        name
        for name, (kind, _, default) in found.items()
        if name not in promised
        and kind == "KEYWORD_ONLY"
        and default is not inspect.Parameter.empty
    }
    return {name for name in promised | found if promised.get(name) != found.get(name)} - harmless


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_signature_holds(name):
    assert not breaches(reduce(getattr, name.split("."), kpg), SIGNATURES[name])


@pytest.mark.parametrize("module", ["", "nn", "plot", "reference", "metrics", "datasets"])
def test_the_exported_names_are_those_held_here(module):
    places = [
        name.rpartition(".") for name in [*SIGNATURES, *EXCEPTIONS, "Matching", "MultiMatching"]
    ]
    exported = (getattr(kpg, module) if module else kpg).__all__
    assert set(exported) == {name for owner, _, name in places if owner == module}


@pytest.mark.parametrize("name", EXCEPTIONS)
def test_exceptions_keep_their_base(name):
    assert issubclass(getattr(kpg, name), EXCEPTIONS[name])


def test_results_keep_their_fields():
    X, K = [[1, 0], [1, 1], [0, 1]], [(0, 0), (2, 2)]
    sample, graph = kpg.solve_sample(X, X, K), kpg.graph_ot(X, X)
    for result in sample, graph:
        assert {"plan", "potentials", "value", "converged", "push", "pull"} <= set(dir(result))
        assert {"cost", "converged", "niter", "err", "u", "v"} <= set(result.log)
    assert {"wd", "gwd", "plan_gw"} <= set(dir(graph))


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda a, b=1, *, new=None, c=2: None, set()),
        (lambda a, b=1, *, c=2, new: None, {"new"}),
        (lambda a, new=None, b=1, *, c=2: None, {"new", "b"}),
        (lambda a, b=1: None, {"c"}),
        (lambda a, b=0, *, c=2: None, {"b"}),
        (lambda a, *, b=1, c=2: None, {"b"}),
        (lambda x, b=1, *, c=2: None, {"a", "x"}),
    ],
)
def test_the_guard_tells_a_change_from_an_addition(function, broken):
    assert breaches(function, "a, b=1, *, c=2") == broken
