"""Accuracy and time of `match` on real data: python benchmarks/matching.py FOLDER [name ...]"""

import warnings

import matching_peers as peers
import matching_tasks as tasks
import numpy as np
from harness import timed
from matching_tasks import Task
from scores import generators, report, run_on_folder, with_error

import pot_kpg as kpg

PAIR_COUNTS = 3, 5, 10, 30, 100


def match(task):
    return task.match().partner


def compare(title, drawn, methods, score=Task.top_1, digits=1):
    """`drawn` has a list of draws for each task."""
    print(f"{title}, {len(drawn[0])} draws: the mean, then each task")
    for method in methods:
        scores, times = np.zeros((2, len(drawn), len(drawn[0])))
        for cell in np.ndindex(scores.shape):
            task = drawn[cell[0]][cell[1]]
            times[cell], answer = timed(lambda: method(task), repeats=1)  # noqa: B023
            scores[cell] = score(task, answer)
        report(f"{method.__name__}, {times.mean():.1f} s", scores, digits)
        if len(drawn) > 1 and method is methods[0]:
            for number in range(len(drawn)):
                report(
                    f"  task {number + 1}, {times[number].mean():.1f} s", scores[[number]], digits
                )


def draws(make, folder, names, count, *options):
    return [[make(folder, name, rng, *options) for rng in generators(count)] for name in names]


def embeddings(folder):
    drawn = draws(tasks.embeddings, folder, tasks.ENCODERS, 6)
    compare("embeddings, top-1", drawn, [match, peers.self_learning, peers.relative])


def new_rows(folder):
    def transform(task):
        return task.match().transform

    def among_new(task, mapping):
        return tasks.retrieved(mapping(task.held["new"][0]), task.held["new"][1])

    def in_whole_index(task, mapping):
        return tasks.retrieved(mapping(task.held["new"][0]), task.held["new"][1], task.target)

    drawn = draws(tasks.new_rows, folder, tasks.ENCODERS, 3)
    compare("new rows, no rows in common", drawn, [transform, peers.ridge], among_new)
    drawn = draws(tasks.new_queries, folder, tasks.ENCODERS, 3)
    compare("new queries in the whole index", drawn, [transform, peers.ridge], in_whole_index)


def cells(folder):
    def images(task):
        return task.match().transform(task.source)

    def keypoint_transport(task):
        return kpg.KeypointTransport().fit_transform(task.source, Xt=task.target, K=task.K)

    def gromov(task):
        return task.target[peers.gromov(task)]

    drawn = draws(tasks.cells, folder, tasks.CELLS, 20)
    compare("cells, FOSCTTM", drawn, [images, keypoint_transport], Task.foscttm, 4)
    compare("the same", [task[:3] for task in drawn], [gromov], Task.foscttm, 4)


def small_graphs(folder):
    drawn = draws(tasks.graphs, folder, tasks.SMALL_GRAPHS, 6)
    methods = [match, peers.quadratic_assignment, peers.percolation, peers.gromov]
    compare("small graphs, top-1", drawn, methods)


def ranked_graphs(folder):
    def candidates(task):
        return task.match().candidates(100)[0]

    drawn = draws(tasks.graphs, folder, tasks.RANKED_GRAPHS, 3, 0.3)
    compare("graphs with 30% of the pairs, MRR", drawn, [candidates], Task.mrr, 3)


def knowledge(folder):
    def scores(task):
        seconds, found = timed(task.match, repeats=1)
        right, sure = (
            x[task.scored] for x in (found.partner == task.truth, found.confidence >= 0.9)
        )
        return 100 * right.mean(), 100 * right[sure].mean(), 100 * sure[right].mean(), seconds

    names = "top-1", "right, of those given 0.9", "given 0.9, of the right ones", "seconds"
    for share, types in ((0.3, "true"), (0.01, "true"), (0.3, "shuffled"), (0.3, "none")):
        print(f"{', '.join(tasks.KNOWLEDGE)} with {share:.0%} of the pairs, types: {types}")
        drawn = draws(tasks.knowledge, folder, tasks.KNOWLEDGE, 3, share, types)
        found = np.array([[scores(task) for task in group] for group in drawn])
        for column, name in enumerate(names):
            print(
                f"  {name:36}", *(f"{with_error(x, 1):>16}" for x in found[..., column]), flush=True
            )


def pair_counts(folder):
    for count in PAIR_COUNTS:
        drawn = draws(tasks.embeddings, folder, tasks.ENCODERS[2:3], 3, count)
        drawn += draws(tasks.graphs, folder, tasks.SMALL_GRAPHS[::2], 3, count)
        compare(f"{count} pairs: English to German captions, celegans, yeast", drawn, [match])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The match is not reliable")
    every = [embeddings, new_rows, cells, small_graphs, ranked_graphs, knowledge]
    run_on_folder([*every, pair_counts], __doc__)
