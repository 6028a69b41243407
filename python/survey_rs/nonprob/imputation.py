"""The results of `mass_impute` and `doubly_robust`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Columns, Outcome, inputs_of
from survey_rs._frames.columns import check_row_by_row, expand, read_condition, refers_to
from survey_rs._inference import Domains
from survey_rs._jobs import using_threads
from survey_rs._models import Summary
from survey_rs._models.learner import Learner
from survey_rs._variance import Grouping
from survey_rs.learners.boosting import XGBoost
from survey_rs.nonprob.estimators import (
    DoublyRobustEstimator,
    ImputingEstimator,
    MassImputationEstimator,
)
from survey_rs.nonprob.matching import Imputation
from survey_rs.nonprob.outcomes import Model
from survey_rs.nonprob.quality import fit_bands, fit_table
from survey_rs.nonprob.result import VolunteerResult, read_domains
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.weighting import Weighting


@dataclass(frozen=True, eq=False, repr=False)
class ImputationResult(VolunteerResult):
    """What the two methods with a model of y share. `by` names columns of the reference.

    Where outcomes are null for different volunteers, `overlap`, `balance` and `effective_size`
    describe those with the first outcome.
    """

    _title: ClassVar[str]
    _estimator: ClassVar[type[ImputingEstimator]]
    _imputations: dict[str, Imputation]
    _threads: int | None

    @property
    def imputed(self) -> pl.DataFrame:
        """The reference's rows, with a column per outcome, and `name=level` for each probability.

        A name that the reference already has gets the suffix `_imputed`. These are predictions:
        a variance computed from them as if they were answers is far too small.
        """
        frame = self._weighting.samples.sources.reference.data
        for name, imputation in self._imputations.items():
            labels = [f"{name}={level}" for level in imputation.outcome.variable.levels] or [name]
            for level, label in enumerate(labels):
                values = imputation.of_level(level).imputed.copy()
                frame.insert_column(frame.width, pl.Series(_unused(label, frame.columns), values))
        return frame

    @property
    def fit(self) -> pl.DataFrame:
        """Each model's cross-validated `r2` and `rmse` among the volunteers, pseudo-weighted."""
        return fit_table(self._models)

    @property
    def learners(self) -> dict[str, Learner]:
        """The learner behind each model, with the settings chosen. Pass one to skip the tuning."""
        found: dict[str, Learner] = {}
        for model, _ in self._models:
            name, levels = model.outcome.name, sorted(model.outcome.variable.levels)
            names = [f"{name}={level}" for level in levels] if len(levels) > 2 else [name]
            found |= zip(names, model.learners, strict=True)
        return found

    @property
    def tuning(self) -> pl.DataFrame:
        """Each setting that XGBoost tried, and its held-out loss above that of the one `chosen`.

        `rounds` is the count that predicts best. Unless counts were given, the model is boosted
        three times as long, which lowers the bias of a mean.
        """
        tables = [
            learner.trials.select(
                pl.lit(name).alias("variable"),
                pl.all(),
                chosen=pl.int_range(pl.len()) == pl.col("excess_loss").arg_min(),
            )
            for name, learner in self.learners.items()
            if isinstance(learner, XGBoost) and learner.trials is not None
        ]
        if not tables:
            raise SurveyError("Nothing was tuned: only XGBoost has settings left to choose.")
        return pl.concat(tables, how="vertical_relaxed")

    def matches(self, y: str | None = None) -> pl.DataFrame:
        """A row per recipient and donor of one outcome: their row numbers, `share` and `value`.

        Args:
            y: The outcome, if several were imputed.

        Examples:
            >>> census = sv.datasets.load("apipop")
            >>> volunteers = census.filter(pl.col("snum") % 100 > pl.col("meals") - 10)
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> matched = sv.mass_impute(volunteers, design, "api00", "meals", learner="glm")
            >>> matched.matches().columns
            ['reference_row', 'sample_row', 'share', 'value']
        """
        first, *others = (self._imputations[name] for name in self._outcomes(y))
        if others:
            raise SurveyError(f"Name one outcome in y: {listing(self._imputations)}.")
        with using_threads(self._threads):
            recipients, donors, shares = first.donors.pairs()
        variable, values = first.outcome.variable, pl.Series(first.outcome.values[donors])
        if variable.is_category:
            values = pl.Series(sorted(variable.levels)).gather(values.cast(pl.UInt32))
        return pl.DataFrame(
            {
                "reference_row": recipients.astype(np.int64),
                "sample_row": first.samples.rows[donors].astype(np.int64),
                "share": shares,
                "value": values,
            }
        )

    @property
    def _weighting(self) -> Weighting:
        return next(iter(self._imputations.values())).weighting

    @property
    def _models(self) -> list[tuple[Model, Weighting]]:
        models = [(e.model or e.anchors[0], e) for e in self._imputations.values()]
        return [(model, e.weighting) for model, e in models if model.outcome is e.outcome]

    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        return self._weighting.samples.sources.reference._by_items(by)

    def _domains(self, by: Columns | None) -> Domains:
        try:
            return read_domains(self._weighting.samples.sources.reference, by)
        except SurveyError as error:
            raise SurveyError(f"by names columns of the reference. {error}") from None

    def _outcomes(self, y: Columns | None, domains: Domains | None = None) -> list[str]:
        types = {
            name: pl.String if each.outcome.variable.is_category else pl.Float64
            for name, each in self._imputations.items()
        }
        try:
            items = list(types) if y is None else expand(pl.DataFrame(schema=types), y, "y")
        except SurveyError:
            items = []
        fitted = {name: each.outcome.source for name, each in self._imputations.items()}
        found = ([name for name in fitted if refers_to(item, fitted[name])] for item in items)
        names = [matches[0] for matches in found if matches]
        if not names or len(names) < len(items):
            raise SurveyError(
                f"y must name outcomes that were imputed: {listing(types)}; got {y!s}. Any other "
                "column or expression needs a model of its own."
            )
        return names

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> ImputingEstimator:
        chosen = [self._imputations[self._outcomes(item)[0]] for item in columns]
        imputation, *others = chosen or self._imputations.values()
        if chosen and others:
            if any(other.samples is not imputation.samples for other in others):
                raise SurveyError(
                    f"{listing(each.outcome.name for each in chosen)} are null for different "
                    "volunteers. For a statistic of both, fit on those who answered both."
                )
            anchors = dict.fromkeys(anchor for each in chosen for anchor in each.anchors)
            imputation = replace(imputation, anchors=list(anchors))
        groups = _groups_of_both(imputation.samples, domains, where)
        outcomes = [each.outcome for each in chosen]
        return self._estimator(imputation.samples, outcomes, *groups, imputation)

    def _outcome_panels(self) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
        return self.mean(), fit_bands(self._models)

    def _summary(self) -> Summary:
        table = self.mean().select(
            "variable", "level", "naive", "estimate", "se", "lower", "upper", "residual"
        )
        table = table.join(
            self.fit.drop("rmse"),
            ["variable", "level"],
            "left",
            nulls_equal=True,
            maintain_order="left",
        )
        if table["level"].is_null().all():
            table = table.drop("level")
        lines = [f"{name}: {learner!r}" for name, learner in self.learners.items()]
        first = next(iter(self._imputations.values()))
        if first.model is None:
            lines.append(f"Values come from the nearest {counted(first.donor_count, 'donor')}.")
        return Summary(self._title, [self._facts(), table, "\n".join(lines)])


class MassImputation(ImputationResult):
    """A reference sample with outcomes predicted from volunteers. See `mass_impute`."""

    _title, _estimator = "Mass imputation", MassImputationEstimator


class DoublyRobust(ImputationResult):
    """Mass imputation, corrected by pseudo-weighted residuals. See `doubly_robust`."""

    _title, _estimator = "Doubly robust estimation", DoublyRobustEstimator


def _groups_of_both(
    samples: Samples, domains: Domains, where: Outcome | None
) -> tuple[Grouping | None, Grouping]:
    """The volunteers' groups, if they have the columns to tell, and the reference's."""
    sample, reference = samples.sources.sample.data, samples.sources.reference.data
    items, groups = list(domains.by), domains.groups
    if where is not None:
        items.append(where)
        try:
            groups = groups.where(read_condition(reference, where, "where"))
        except SurveyError as error:
            raise SurveyError(f"where reads columns of the reference. {error}") from None
    inputs = dict.fromkeys(name for item in items for name in inputs_of(item, reference))
    if absent := [name for name in inputs if name not in sample.columns]:
        warn(
            f"The volunteers have no column {listing(absent)}, so its groups can differ only "
            "through x. Any direct link to the outcome is missed, and is not in the intervals."
        )
        return None, groups
    for item in items:
        check_row_by_row(reference, item, "where" if item is where else "by")
    volunteers = Domains.read(sample, domains.by).regrouped(domains)
    if where is not None:
        volunteers = volunteers.where(read_condition(sample, where, "where"))
    return Grouping(volunteers.codes[samples.rows], groups.count), groups


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_imputed"
    return name
