"""Two surfaces, with colours that a plan carries from one to the other."""

from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ..base._pairs import Pairs
from ..geometry._mesh import Mesh
from ..geometry._mesh_repair import area_vectors
from ..geometry._scaling import unit_rows
from ..matching._matching import Matching
from ..plans._plan import barycentres
from ._canvas import KEYPOINT, read_axes
from ._input import Drawable
from ._sides import name_sides

_GAP = 0.15  # between the two, at unit size
_SHADE = 0.35  # the light that a face loses when it is seen edge on
_INK = 3e4  # square points, that a scan's dots share
_UNMATCHED = 0.85  # a grey


def draw_meshes(
    plan: Drawable, source: Mesh, target: Mesh, pairs: Pairs, given: Any, ax: Axes | None
) -> Axes:
    """A source vertex's colour is its place. Each mesh is seen along its thinnest direction."""
    ax, meshes = read_axes(ax, (7, 4.4)), (source, target)
    ours, theirs = map(_in_view, meshes)
    used = ours[source._used]
    colours = 0.1 + 0.85 * ((ours - used.min(0)) / (np.ptp(used, axis=0) + 1e-9)).clip(0, 1)
    if isinstance(given, Matching):
        carried = given.transfer(np.c_[colours, ours])
    else:
        carried = barycentres(scipy.sparse.csr_array(plan.T), np.c_[colours, ours])
    known = ~np.isnan(carried[:, 0])
    # Half turns, so that the target stands as the source does.
    signs = np.where((carried[known, 3:5] * theirs[known, :2]).sum(0) < 0, -1, 1)
    theirs *= [*signs, signs.prod()]
    theirs[:, 0] += used[:, 0].max() + _GAP - theirs[target._used, 0].min()
    paints = colours, np.nan_to_num(carried[:, :3], nan=_UNMATCHED).clip(0, 1)
    for mesh, V, paint, keypoints in zip(meshes, (ours, theirs), paints, pairs, strict=True):
        if mesh._faces is None:
            order = V[:, 2].argsort()  # from the back to the front
            ax.scatter(
                V[order, 0], V[order, 1], np.clip(_INK / len(V), 0.5, 40), paint[order], lw=0
            )
        else:
            F = mesh._faces[V[mesh._faces, 2].mean(1).argsort()]
            light = 1 - _SHADE * (1 - np.abs(unit_rows(area_vectors(V, F))[:, 2:]))
            tones = (paint[F].mean(1) * light).clip(0, 1)
            ax.add_collection(
                PolyCollection(list(V[F, :2]), facecolors=tones, edgecolors=tones, lw=0.2)
            )
        ax.plot(*V[keypoints, :2].T, linewidth=0, **KEYPOINT)
    name_sides(ax, used, theirs[target._used])
    ax.autoscale_view()
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax


def _in_view(mesh: Mesh) -> np.ndarray:
    """At unit size, with the longest direction upright, and the thinnest as the depth."""
    V, used = mesh._in_safe_units(), mesh._used
    V = V - V[used].mean(0)
    axes = np.linalg.eigh(V[used].T @ V[used])[1][:, [1, 2, 0]]
    axes[:, 2] *= np.linalg.det(axes)  # a rotation, and no mirror
    V = V @ axes
    return V / np.ptp(V[used], axis=0).max()
