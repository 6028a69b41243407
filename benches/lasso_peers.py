"""What the benchmarks of paths share: the whole default grid, and adelie's path on it."""

import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from harness import Row, timed


def whole_grid(model):
    """The 100 values of a default grid, which the model's own path may have left unfinished."""
    first, second = model.path["lambda"][:2]
    return first * (second / first) ** np.arange(100)


def both_ways(fit, lambdas):
    """A label, the seconds and the model: for the default grid and, if that ends early, for all."""
    seconds, model = timed(fit)
    if model.path.height == len(lambdas):
        return [("", seconds, model)]
    with warnings.catch_warnings(action="ignore"):
        whole = timed(lambda: fit(lambdas=lambdas))
    return [(", default grid", seconds, model), (", whole grid", *whole)]


def beside_faster_peer(job, inputs, fit, lambdas, glmnet, adelie_seconds):
    """Rows for a lasso whose sizes are checked against those in `glmnet`'s result."""
    times = {"glmnet": glmnet["seconds"], "adelie": adelie_seconds}
    peer = min(times, key=times.get)
    for way, seconds, model in both_ways(fit, lambdas):
        sizes = model.path["size"].to_numpy()
        gap = np.abs(sizes - glmnet["estimate"][: len(sizes)]).max()
        check = f"up to {sizes.max()} variables; within {gap:g} of glmnet's number at every λ"
        if len(sizes) < len(lambdas):
            check += f"; ends at λ {len(sizes)}"
        yield Row(job + way, inputs, peer, seconds, times[peer], 2, check)


def with_adelie(x, w, family, outcome, lambdas, budget=np.inf):
    """The seconds, on one thread or two as is faster, and a row of coefficients per λ.

    A path that takes over `budget` seconds is given up, and counts as infinitely slow. adelie
    gets standardized columns. The coefficients are for a single equation, with its intercept first.
    """
    # Importing adelie binds the caller to one core, and so would halve our own threads.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_time_adelie, x, w, family, outcome, lambdas, budget).result()


def _time_adelie(x, w, family, outcome, lambdas, budget):
    import adelie

    shares = w / w.sum()
    means = shares @ x
    spreads = np.sqrt(shares @ (x - means) ** 2)
    standard = np.asfortranarray((x - means) / spreads)
    loss = getattr(adelie.glm, family)(*outcome, weights=shares)

    def solve(threads):
        deadline = time.perf_counter() + budget
        return adelie.grpnet(
            standard,
            loss,
            lmda_path=lambdas,
            n_threads=threads,
            intercept=family != "cox",
            early_exit=False,
            progress_bar=False,
            exit_cond=lambda _: time.perf_counter() > deadline,
        )

    runs = [timed(lambda threads=threads: solve(threads)) for threads in (1, 2)]
    finished = [run for run in runs if len(run[1].lmdas) == len(lambdas)]
    seconds, state = min(finished, key=lambda run: run[0], default=(np.inf, None))
    if state is None or family == "multinomial":
        return seconds, None
    slopes = state.betas.toarray() / spreads
    return seconds, np.column_stack([state.intercepts - slopes @ means, slopes])
