"""`match` on surfaces and slices, beside real peers: python benchmarks/shapes.py FOLDER [name ...]

The peers need ``pip install pyfmaps pycpd``.
"""

import warnings
from dataclasses import replace

import matching_tasks as tasks
import numpy as np
from matching import compare, draws, match
from matching_tasks import Task, edge_lengths
from scipy.interpolate import RBFInterpolator
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scores import generators, report, run_on_folder

GROUPS = {"part": 6, "overlap": 6, "animals": 4, "uneven": 3}
NAMES = {group: [f"{group}{k}" for k in range(count)] for group, count in GROUPS.items()}
WHOLE = NAMES["animals"] + NAMES["uneven"]
CPD_POINTS = 600


def _bent(task):
    X, Y = (side[0] if task.kind == "mesh" else side for side in (task.source, task.target))
    return RBFInterpolator(X[task.K[:, 0]], Y[task.K[:, 1]], smoothing=1e-9)(X), Y


def spline(task):
    """The nearest vertex, under SciPy's thin-plate spline through the pairs."""
    X, Y = _bent(task)
    return KDTree(Y).query(X)[1]


def coherent_point_drift(task):
    """pycpd (Myronenko and Song, 2010) on samples, from the spline, with a tenth as outliers."""
    from pycpd import DeformableRegistration

    X, Y = _bent(task)
    X, Y = ((Z - Y.mean(0)) / X.std(0).max() for Z in (X, Y))
    x, y = (np.random.default_rng(0).permutation(Z)[:CPD_POINTS] for Z in (X, Y))
    drift = DeformableRegistration(X=y, Y=x, w=0.1, sigma2=0.05, max_iterations=40)
    shifts = drift.register()[0] - x
    return KDTree(Y).query(X + RBFInterpolator(x, shifts, smoothing=1e-6)(X))[1]


def zoomout(task):
    """pyFM's ZoomOut (Melzi et al., 2019), from the nearest by distances to the pairs."""
    from pyFM.mesh import TriMesh
    from pyFM.refine.zoomout import mesh_zoomout_refine_p2p

    meshes, guides = [], []
    for (V, F), rows in zip((task.source, task.target), task.K.T, strict=True):
        distances = dijkstra(edge_lengths(V, F), False, rows).T.clip(0, 10)
        guides.append(distances / distances[rows].mean())
        meshes.append(TriMesh(V.astype(float), F, area_normalize=True).process(100, robust=True))
    first = KDTree(guides[1]).query(guides[0])[1]
    return mesh_zoomout_refine_p2p(first, *meshes[::-1], 10, 9, 10, return_p2p=True, n_jobs=1)[1]


def _errors(title, drawn, peers):
    compare(f"{title}, geodesic error", drawn, [match, *peers], Task.geodesic_error, 2)


def meshes(folder):
    for title, names in [*NAMES.items(), ("FAUST and TOSCA", tasks.SHAPES)]:
        drawn = draws(tasks.shapes, folder, names, 3)
        _errors(title, drawn, [zoomout, coherent_point_drift, spline])


def scans(folder):
    for title, names in (("whole", WHOLE), ("cut", NAMES["part"] + NAMES["overlap"])):
        _errors(f"{title} scans", draws(tasks.shapes, folder, names, 3, (True, True)), [])
    _errors("a scan and a mesh", draws(tasks.shapes, folder, WHOLE, 3, (True, False)), [])


def swapped(folder):
    """The two landmarks that are most alike in their distances to the rest trade places."""

    def outcome(task):
        D = dijkstra(edge_lengths(*task.source), False, task.K[:, 0])[:, task.K[:, 0]]
        pairs = np.column_stack(np.triu_indices(len(D), 1))
        two = min(pairs, key=lambda two: abs(np.delete(D[two[0]] - D[two[1]], two)).sum())
        K = task.K.copy()
        K[two, 1] = K[two[::-1], 1]
        found = replace(task, K=K).match()
        doubted = (found.keypoint_trust[two] < 0.5).all()
        return task.geodesic_error(found.partner), 100 * doubted

    drawn = draws(tasks.shapes, folder, [*tasks.SHAPES[:4], *NAMES["uneven"]], 3)
    found = np.array([[outcome(task) for task in group] for group in drawn])
    report("people with two swapped, error", found[..., 0], 2)
    report("both doubted", found[..., 1], 0)


def _slices(rng, shift, noise, spots=800):
    """Two samples of a bent square, with eight pairs and 15 genes whose signal is 0.7."""

    def bend(P):
        return (P + 0.04 * np.sin(4.4 * P[:, ::-1] + phases[:2])) @ [[0.6, -0.8], [0.8, 0.6]]

    waves, phases = 6 * rng.normal(size=(2, 15)), 6 * rng.random(15)
    X, Z = rng.random((spots, 2)), rng.random((spots, 2)) + [shift, 0]
    genes = [np.sin(P @ waves + phases) + noise * rng.normal(size=(spots, 15)) for P in (X, Z)]
    truth = np.where(X[:, 0] > shift, KDTree(bend(Z)).query(bend(X))[1], -1)
    K = tasks.random_pairs(truth, 8, rng)
    return Task(X, bend(Z), truth, K, held={"spots": bend(X), "genes": tuple(genes)})


def slices(_):
    def with_genes(task):
        return replace(task, common=task.held["genes"]).match().partner

    def nearest_possible(task):
        return task.truth

    def error(task, partner):
        return (
            100
            * np.linalg.norm(task.target[partner] - task.held["spots"], axis=1)[task.scored].mean()
        )

    drawn = [[_slices(rng, shift, 1.5) for rng in generators(6)] for shift in (0, 0.3)]
    methods = [match, with_genes, spline, nearest_possible]
    compare("slices that share all, and 70%: error in % of the width", drawn, methods, error, 2)


if __name__ == "__main__":
    warnings.filterwarnings(
        "ignore", "The match is not reliable|The source is matched to its mirror"
    )
    run_on_folder([meshes, scans, swapped, slices], __doc__)
