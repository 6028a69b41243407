"""Drawing a donor whose score is near a recipient's."""

import numpy as np

from survey_rs._frames import Floats

#: The nearest donors among whom one is drawn. More would reach too far where donors are sparse.
NEIGHBOURS = 5
#: A value that more of the donors have than this, such as zero, is a kind of answer of its own.
HEAP = 0.02


def draw_donors(
    scores: Floats, weights: Floats, wanted: Floats, random: np.random.Generator
) -> np.ndarray:
    """For each `wanted` score, the position of one of its nearest `scores`, drawn by weight.

    Donors with one score stand in for each other, so that a large cell is used in full.
    """
    shuffled = random.permutation(len(scores))
    order, ranks, edges = _ranked(scores[shuffled])
    order = shuffled[order]
    ordered, count = scores[order], min(NEIGHBOURS, len(scores))
    running = np.append(0, np.cumsum(weights[order]))

    def between(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        points = random.uniform(running[starts], running[ends])
        return np.clip(np.searchsorted(running, points, "right") - 1, starts, ends - 1)

    # A window of neighbours moves on once its first is farther away than the one after its last.
    starts = np.searchsorted((ordered[:-count] + ordered[count:]) / 2, wanted)
    chosen = ranks[between(starts, starts + count)]
    return order[between(edges[chosen], edges[chosen + 1])]


def bridged(values: Floats, drawn: np.ndarray, gaps: Floats) -> np.ndarray:
    """For each `drawn` donor, the one whose value is nearest to that donor's plus its gap in score.

    Recipients with extreme scores have only milder donors, which would flatten every slope.
    """
    order, ranks, edges = _ranked(values)
    examples, counts, places = order[edges[:-1]], np.diff(edges), np.empty_like(ranks)
    distinct, places[order] = values[examples], ranks
    nearest = np.searchsorted((distinct[:-1] + distinct[1:]) / 2, values[drawn] + gaps)
    is_heap = counts[places[drawn]] > max(HEAP * len(values), 1)
    return np.where(is_heap | (nearest == places[drawn]), drawn, examples[nearest])


def _ranked(values: Floats) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stable order of the values, their dense ranks in it, and the edges of the runs of ties.

    NumPy's own stable sort takes several times as long as two plain ones.
    """
    order = values.argsort()
    ordered, is_edge = values[order], np.ones(len(values) + 1, bool)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    ranks = is_edge[:-1].cumsum() - 1
    offsets = ranks * len(values)
    return np.sort(offsets + order) - offsets, ranks, np.flatnonzero(is_edge)
