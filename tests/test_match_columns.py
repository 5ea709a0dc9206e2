"""Representations, labels and common features by their names in AnnData and networkx."""

import anndata
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg

RNG = np.random.default_rng(0)
CENTRES = 3 * RNG.normal(size=(3, 5))


def cells(prefix, count=60):
    types = np.arange(count) % 3
    state = CENTRES[types] + RNG.normal(size=(count, 5))
    obs = pd.DataFrame({"type": pd.Categorical.from_codes(types, list("ABC")), "size": state[:, 0]})
    counts = scipy.sparse.csr_matrix(RNG.poisson(np.exp(state @ RNG.normal(size=(5, 8)) / 4)) * 1.0)
    data = anndata.AnnData(counts, obs.rename(f"{prefix}{{}}".format), obsm={"X_pca": state})
    data.var_names, data.layers["log"] = [f"g{k}" for k in range(8)], counts.log1p()
    return data


RNA, ATAC = cells("r"), cells("a", 45)


def test_names_give_what_their_values_give():
    found = kpg.match(RNA, ATAC, labels="type", common=["size", "g1"], use_rep=("X_pca", "log"))
    common = tuple(np.c_[d.obs["size"], d.X[:, 1].toarray()] for d in (RNA, ATAC))
    labels = tuple(d.obs["type"].to_numpy() for d in (RNA, ATAC))
    plain = kpg.match(RNA.obsm["X_pca"], ATAC.layers["log"], labels=labels, common=common)
    assert_allclose(found.plan.toarray(), plain.plan.toarray())
    carried = found.transfer_labels("type")[0]
    assert_array_equal(carried, plain.transfer_labels(labels[0])[0])
    assert list(carried.index) == list(ATAC.obs_names) and carried.dtype == "category"
    assert list(found.T.transfer_labels("type")[0].index) == list(RNA.obs_names)
    assert len(kpg.plot.confidence(found).lines) == 3  # both coverages, and the threshold


def test_several_assays_by_the_name_of_their_labels():
    every = kpg.match_all(
        {"rna": RNA, "atac": ATAC, "adt": cells("p")}, labels="type", use_rep="X_pca"
    )
    assert_array_equal(every["adt", "atac"].transfer_labels("type")[0], ATAC.obs["type"])


def test_node_attributes():
    source = nx.karate_club_graph()
    target = nx.relabel_nodes(source, "n{}".format)
    for graph, key in (source, "age"), (target, "years"):
        nx.set_node_attributes(graph, {node: k for k, node in enumerate(list(graph)[:20])}, key)
    found = kpg.match(source, target, labels="club", common=("age", "years"))
    assert_array_equal(found.partner[:20], range(20))
    assert list(found.transfer_labels("club")[0]) == [club for _, club in target.nodes(data="club")]


def test_raw_counts_get_a_hint():
    with pytest.warns(UserWarning, match="source.X holds raw counts.*log1p"):
        kpg.match(RNA, ATAC, labels="type", use_rep=(None, "log"))


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        (ATAC, {"use_rep": "X_umap"}, "has .*'X_pca' in obsm and layers"),
        (ATAC, {"use_rep": "log", "labels": "kind"}, "'kind', but the source has no such column"),
        (np.eye(5), {"use_rep": "log"}, "target is no AnnData"),
        (np.eye(5), {"use_rep": ("log", None), "labels": "type"}, "Pass the values themselves"),
    ],
)
def test_a_name_that_is_not_there_is_refused(target, options, cause):
    with pytest.raises(ValueError, match=cause):
        kpg.match(RNA, target, **options)


def test_anchors_and_new_rows_are_read_by_use_rep_too():
    data = cells("a", 100)
    found = kpg.match(data[10:], data[10:], anchors=(data[:10], data[:10]), use_rep="X_pca")
    assert_array_equal(found.partner, np.arange(90))
    assert_array_equal(found.transform(data[:5]), found.transform(data.obsm["X_pca"][:5]))
