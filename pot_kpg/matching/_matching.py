"""What `match` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ..base._backends import Array
from ..base._entries import listed
from ..base._labels import read_classes, read_values
from ..base._limits import require_dense, require_sparse
from ..base._names import Names, aligned, by_name, like_pandas
from ..base._scalars import read_choice, read_count, read_number
from ..base._stored import Stored
from ._columns import represented
from ._embedding import embed_links, embed_points
from ._evidence import SURE, TRUSTED
from ._exclusion import allowed_mass, without_excluded
from ._labels import class_probabilities
from ._linear_maps import fit_motion
from ._maps import FeatureMap
from ._ranking import MOST_CANDIDATES, assigned, ranked_candidates, suggestions, table
from ._side import Side
from ._transfer import copied_values, likeliest_items, mean_values

_WILD = 4  # times the distance from the centre that nine rows in ten stay within
_CHOICES = 10  # candidates of an item, among which a one-to-one table chooses


@dataclass(frozen=True, repr=False, eq=False)
class Matching(Stored):
    """Each item's partner, and how far to believe it. :func:`match` makes it.

    It pickles, and its size grows with the number of items and features, not with m × n. Its
    ``repr`` is a short report.
    """

    _plan: scipy.sparse.csr_array  # between the nodes
    _source: Side
    _target: Side
    _pairs: np.ndarray  # the rows of K, with -1 for "has no partner"
    _trust: np.ndarray
    _excluded: np.ndarray
    _failure: str  # why it is not reliable
    _of_items: bool  # whether partners are told apart
    _maps: Any = None  # of points and surfaces: the map to the target's space, and the map back
    # The chosen score, the verdict's nats, and the pieces of evidence at the last full search.
    _history: tuple[str, float, int] = "", 10.0, 0

    @cached_property
    def _best(self) -> tuple[np.ndarray, np.ndarray]:
        return self.candidates(1)

    @property
    def partner(self) -> np.ndarray:
        """(m,) integers: each source item's likeliest target item, by position.

        A given pair that is trusted is returned as given, and an excluded one never. It is -1 for
        an item whose pairs are all excluded, or that is trusted to have no partner.
        """
        return self._best[0][:, 0].copy()

    @property
    def confidence(self) -> np.ndarray:
        """(m,): the probability that `partner` is the item's true counterpart.

        It is low where there is none, and where only the neighbourhood is known, as with cells.
        """
        return self._best[1][:, 0].copy()

    @property
    def keypoint_trust(self) -> np.ndarray:
        """The probability that each pair of K, and then of the anchors, is right.

        Below 0.5 it is set aside.
        """
        return self._trust.copy()

    @property
    def reliable(self) -> bool:
        """Whether evidence that was held out is predicted better than shuffled evidence is."""
        return not self._failure

    @property
    def level(self) -> str:
        """What the match can be used for.

        ``"items"``: partners are told apart. ``"neighbourhoods"``: labels, values and the map
        serve, but a partner is only near the truth, as among cells or between two scans.
        ``"none"``: it is not `reliable`.
        """
        if not self.reliable:
            return "none"
        return "items" if self._of_items else "neighbourhoods"

    @property
    def map_score(self) -> float:
        """R² of :meth:`transform` on pairs that it was not fitted to.

        They are trusted pairs and confident partners. It is NaN without a map, or without these.
        """
        return self._maps[0].score if self._maps and self.reliable else np.nan

    @property
    def overlap(self) -> tuple[float, float]:
        """The shares of the source's and the target's items with a counterpart of their own.

        It is near 0 among cells, where no item can be shown to have one. On meshes it is the shared
        area. It is NaN unless the match is `reliable`.
        """
        return self._shares(self._source.present, self._target.present)

    @property
    def coverage(self) -> tuple[float, float]:
        """The same two shares, for items whose population is present on the other side."""
        return self._shares(self._source.covered, self._target.covered)

    @property
    def plan(self) -> scipy.sparse.csr_array:
        """The (m, n) plan, of mass 1: the 100 largest entries of each row and each column."""
        source, target = self._sides
        size = source.counts @ (self._plan.sign() @ target.counts.astype(float))
        require_sparse(size, "Use candidates or transfer.")
        i, j = self._excluded.T
        plan = source.members().T @ self._plan.astype(np.float64) @ target.members()
        plan = scipy.sparse.csr_array(plan - plan * listed(1, i, j, plan.shape).sign())
        return plan / (plan.sum() or 1)

    @property
    def T(self) -> "Matching":
        """The same matching, from the target to the source."""
        return Matching(
            self._plan.T.tocsr(),
            self._target,
            self._source,
            self._pairs[:, ::-1],
            self._trust,
            self._excluded[:, ::-1],
            self._failure,
            self._of_items,
            self._maps and self._maps[::-1],
            self._history,
        )

    def candidates(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each source item's likeliest target items, best first.

        Parameters
        ----------
        k : int
            How many, up to 100.

        Returns
        -------
        indices : ndarray of int, shape (m, k)
            Positions in the target, padded with -1.
        probabilities : ndarray, shape (m, k)
            That each is the true counterpart, padded with 0.
        """
        k = _read_rank("k", k)
        return ranked_candidates(self._plan, *self._sides, self._given(), self._excluded, k)

    def transfer(self, values: Array, nearest: bool = False) -> Any:
        """Carry numbers on the source's items to the target's.

        Parameters
        ----------
        values : array-like, shape (m,) or (m, k)
            NaN and masked entries are skipped. A dict, a Series or a frame is aligned by the names,
            but pandas' default index goes by position. For classes, use :meth:`transfer_labels`.
        nearest : bool
            Copy each target item's value from its likeliest partner, in the values' own dtype.
            Otherwise it is a mean under the plan, as a float.

        Returns
        -------
        ndarray, Series or DataFrame, shape (n,) or (n, k)
            A mean is NaN where nothing of the source lies near.
            A pandas object has the target's names.
        """
        source, target = self._sides
        if isinstance(values, str):
            raise ValueError(f"values is the name {values!r}. Pass the column itself.")
        values = by_name("values", values, source.names, len(source))
        if nearest:
            return copied_values(
                aligned("values", values, source.names), self._nearest, target.names
            )
        numbers = read_values("values", values, len(source), source.names)
        means = mean_values(*self._allowed(), self._excluded, numbers.reshape(len(source), -1))
        return like_pandas(values, means.reshape(-1, *numbers.shape[1:]), target.names)

    def transfer_labels(self, ys: Array) -> tuple[Any, Any]:
        """Carry the source's classes to the target's items.

        Parameters
        ----------
        ys : array-like, shape (m,)
            Classes of any type, with -1, None or NaN for none. A dict or a Series is aligned by the
            names, but pandas' default index goes by position. Or the name that `labels` had.

        Returns
        -------
        labels : ndarray or Series, shape (n,)
            A Series has the target's names, and categorical labels stay categorical.
        confidence : ndarray or Series, shape (n,)
            The probability that each label is right. Unless the match is `reliable`, it is at
            most the class's share of the source, which is what a guess would get.
        """
        source, target = self._sides
        if isinstance(ys, str):
            if ys not in (source.columns or {}):
                raise ValueError(
                    f"ys is {ys!r}, but match was not given that name as labels=. Pass the values."
                )
            ys = (source.columns or {})[ys]
        ys = by_name("ys", ys, source.names, len(source))
        Y, classes = read_classes("ys", ys, len(source), source.names)
        probabilities = class_probabilities(*self._allowed(), Y)
        best, confidence = probabilities.argmax(1), probabilities.max(1)
        if not self.reliable:
            confidence = np.minimum(confidence, (Y.sum(0) / Y.sum())[best])
        labels = like_pandas(ys, classes[best], target.names, same_dtype=True)
        return labels, like_pandas(ys, confidence, target.names)

    def transform(self, X: Array) -> np.ndarray:
        """Map source rows, fitted or new, into the target's features. Not for graphs.

        Between surfaces it is a smooth warp of the source's space, in the target's coordinates.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (k, d) or (d,)
            Rows in the source's features, or positions on or near its surface. An AnnData object
            gives what `use_rep` named.

        Returns
        -------
        ndarray, shape (k, e) or (e,)
            The map is continuous in X. `map_score` says how good it is.
        """
        return self._map("transform").images(represented("X", X, self._source.use_rep))

    def affine_map(self, kind: str = "affine") -> tuple[np.ndarray, np.ndarray]:
        """The affine part of :meth:`transform`, or the motion that is nearest to the match.

        Parameters
        ----------
        kind : {"affine", "similarity", "rigid"}
            A similarity turns, scales and shifts, and a rigid motion does not scale. Neither
            mirrors. They need equally many columns on both sides, and rest on the shared part.

        Returns
        -------
        W : ndarray, shape (d, e)
        b : ndarray, shape (e,)
            ``X @ W + b`` is the map. They hold no row, but can show which rows were fitted.
        """
        kind = read_choice("kind", kind, ("affine", "similarity", "rigid"))
        fitted, (source, target) = self._map("affine_map"), self._sides
        if kind == "affine":
            return fitted.affine()
        if fitted.shape[0] != fitted.shape[1]:
            raise ValueError(
                f"kind={kind!r} needs equally many columns, but the source has {fitted.shape[0]} "
                f'and the target {fitted.shape[1]}. Use kind="affine".'
            )
        sure, partners = np.zeros(len(source.weights)), np.zeros(len(source.weights), np.intp)
        sure[source.node_of] = self.confidence > TRUSTED
        partners[source.node_of] = target.node_of[self.partner]
        if self._of_items and sure.any():
            x, y, weights = fitted.ends(sure, partners)
        else:
            x, y, weights = fitted.ends(source.covered + 1e-9, None)
        # A wild row may have a sure partner, and would rule a least-squares fit.
        for Z in (x, y):
            reach = np.abs(Z - np.median(Z, axis=0)).max(1)
            weights = weights * (reach <= _WILD * (np.quantile(reach, 0.9) or np.inf))
        return fit_motion(x, y, weights, kind)

    def embed(self, n_components: int = 20) -> tuple[np.ndarray, np.ndarray]:
        """Both sides in one space, for a neighbour search, UMAP or AnnData's ``obsm``.

        Points get the principal components of their features beside their images. Graphs and
        meshes get a diffusion map of both sides' links, joined by the plan. Either way, the sides
        are drawn together wherever they are covered: their mixing is no proof of a good match.

        Parameters
        ----------
        n_components : int
            The dimension. Axes beyond those of the data are 0.

        Returns
        -------
        Zs, Zt : ndarray, shapes (m, n_components) and (n, n_components)
        """
        count = read_count("n_components", n_components)
        shape = len(self._source) + len(self._target), count
        require_dense("embed", shape, 8, "Lower n_components.")
        plan = allowed_mass(self._plan, *self._sides, self._excluded)
        if self._maps and isinstance(self._maps[0], FeatureMap):
            return embed_points(plan, self._sides, self._maps, count)
        ours, theirs = embed_links(
            {(0, 1): (plan, *(s.covered for s in self._sides))}, self._sides, count
        )
        return ours, theirs

    def to_frame(self, top: int = 1, one_to_one: bool = False) -> Any:
        """The partners as a pandas table, by name and in the source's order.

        Parameters
        ----------
        top : int
            The rows for each source item, up to 100.
        one_to_one : bool
            Let no target repeat, and leave out the items without a counterpart.

        Returns
        -------
        pandas.DataFrame
            With the columns ``source``, ``target``, ``confidence`` and ``given``, which marks the
            pairs of K.
        """
        top = _read_rank("top", top)
        if one_to_one and top > 1:
            raise ValueError("one_to_one=True gives each item one row, so top must be 1.")
        indices, probabilities = self.candidates(_CHOICES if one_to_one else top)
        kept = indices >= 0
        if one_to_one:
            kept &= (self._present() >= 0.5)[:, None]
            kept[self._given().nonzero()[0], 0] = True
            kept = assigned(indices, probabilities, kept, len(self._target))
        return table(
            self._sides, kept.nonzero()[0], indices[kept], probabilities[kept], self._paired
        )

    def suggest(self, n: int) -> np.ndarray:
        """The source items whose true partners would teach the most about the others.

        They are in doubt but may well have a partner, have neighbours in doubt, and lie apart
        from each other.

        Parameters
        ----------
        n : int
            How many.

        Returns
        -------
        ndarray of int, shape (n,)
            Positions in the source, the most useful first. None of them is in K.
        """
        answered = self._pairs[self._pairs[:, 0] >= 0, 0]
        # A match of format 2 has all or nothing as the chance of a partner, which ranks no item.
        present = self._source.present * bool(self._history[0])
        return suggestions(self._source, self.confidence, present, answered, read_count("n", n))

    def __repr__(self) -> str:
        (source, target), suspects = self._sides, np.flatnonzero(self._trust < TRUSTED)
        title = f"Matching of {len(source):,} source and {len(target):,} target items: "
        if not self.reliable:
            return f"{title}NOT reliable\n  {self._failure}"
        shares = "{:.0%} of the source, {:.0%} of the target".format
        lines = [
            title + "reliable",
            f"  confident partners  {np.mean(self.confidence >= SURE):.0%} of the source "
            f"(confidence of {SURE} or more)",
            f"  overlap             {shares(*self.overlap)}",
            f"  coverage            {shares(*self.coverage)}",
        ]
        if not self._of_items:
            usable = "transfer_labels, transfer, embed" + ", transform" * bool(self._maps)
            lines[1:3] = [
                "  level               neighbourhoods: a partner is only near the truth",
                f"  what serves         {usable}",
            ]
        if len(self._trust):
            named = map(self._named_pair, suspects[:5])
            shown = ", ".join(map(repr, named)) + (", ..." if len(suspects) > 5 else "")
            lines.append(
                f"  suspect pairs       {len(suspects)} of {len(self._trust)}"
                + (shown and f": {shown}")
            )
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_best"}

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self._source, self._target

    @property
    def _paired(self) -> np.ndarray:
        return self._pairs[(self._pairs >= 0).all(1)]

    @property
    def _names(self) -> tuple[Names, Names]:
        return self._source.names, self._target.names

    def _shares(self, source: np.ndarray, target: np.ndarray) -> tuple[float, float]:
        if not self.reliable:
            return np.nan, np.nan
        return self._source.mean(source), self._target.mean(target)

    def _named_pair(self, number: int) -> Any:
        if number >= len(self._pairs):
            return f"anchor {number - len(self._pairs)}"
        ends = zip(self._names, self._pairs[number].tolist(), strict=True)
        return tuple(None if end < 0 else names[end] if names else end for names, end in ends)

    def _given(self) -> scipy.sparse.csr_array:
        """The trust in each pair that is kept."""
        pairs, first = np.unique(self._pairs, axis=0, return_index=True)
        kept = (self._trust[first] >= TRUSTED) & (pairs >= 0).all(1)
        shape = len(self._source), len(self._target)
        return scipy.sparse.csr_array((self._trust[first][kept], tuple(pairs[kept].T)), shape)

    def _map(self, method: str) -> Any:
        if not self._maps:
            raise ValueError(
                f"{method} is for points and surfaces only, and a match of meshes from release "
                "0.2.0 must be run again for it. To carry other values, use transfer."
            )
        return self._maps[0]

    def _allowed(self) -> tuple[scipy.sparse.csr_array, Side, Side]:
        return without_excluded(self._plan, *self._sides, self._excluded)

    def _present(self) -> np.ndarray:
        """For each source item, the probability that it has a counterpart that is not excluded."""
        source = self._allowed()[1]
        return source.present[source.node_of]

    def _nearest(self, known: np.ndarray) -> np.ndarray:
        """For each target item and column of a mask, the likeliest source item in it, or -1."""
        if known.ndim not in (1, 2) or len(known) != len(self._source):
            raise ValueError(
                f"values must hold values for each of the {len(self._source)} rows, got shape "
                f"{known.shape}."
            )
        known, partner, allowed = known.reshape(len(known), -1), self.T.partner, self._allowed()
        rows = np.repeat(partner[:, None], known.shape[1], axis=1)
        for column in np.flatnonzero(~known.all(0)):
            others = likeliest_items(*allowed, self._excluded, known[:, column])
            gaps = ~known[partner, column] & (others >= 0)
            rows[gaps, column] = others[gaps]
        return rows


def _read_rank(name: str, value: Any) -> int:
    expected = f"a whole number from 1 to {MOST_CANDIDATES}"
    return int(read_number(name, value, expected, lambda x: x in range(1, MOST_CANDIDATES + 1)))
