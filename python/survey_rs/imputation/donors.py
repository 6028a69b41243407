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
    order = shuffled[np.argsort(scores[shuffled], kind="stable")]
    ordered, count = scores[order], min(NEIGHBOURS, len(scores))
    running = np.append(0, np.cumsum(weights[order]))

    def between(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        points = random.uniform(running[starts], running[ends])
        return np.clip(np.searchsorted(running, points, "right") - 1, starts, ends - 1)

    # A window of neighbours moves on once its first is farther away than the one after its last.
    starts = np.searchsorted((ordered[:-count] + ordered[count:]) / 2, wanted)
    chosen = ordered[between(starts, starts + count)]
    ties = np.searchsorted(ordered, chosen, "left"), np.searchsorted(ordered, chosen, "right")
    return order[between(*ties)]


def bridged(values: Floats, drawn: np.ndarray, gaps: Floats) -> np.ndarray:
    """For each `drawn` donor, the one whose value is nearest to that donor's plus its gap in score.

    Recipients with extreme scores have only milder donors, which would flatten every slope.
    """
    distinct, examples, places, counts = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True
    )
    nearest = np.searchsorted((distinct[:-1] + distinct[1:]) / 2, values[drawn] + gaps)
    is_heap = counts[places[drawn]] > max(HEAP * len(values), 1)
    return np.where(is_heap | (nearest == places[drawn]), drawn, examples[nearest])
