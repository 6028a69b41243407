"""The results of `mass_impute` and `doubly_robust`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames import Columns, column_names
from survey_rs._jobs import using_threads
from survey_rs._models import Summary
from survey_rs.design.results import Domains
from survey_rs.learners.boosting import XGBoost
from survey_rs.learners.protocol import Learner
from survey_rs.nonprob.adjusted import Adjusted
from survey_rs.nonprob.domains import Partition, read_domains, warn_of_unknown_groups
from survey_rs.nonprob.inference import Estimator
from survey_rs.nonprob.matching import Matching
from survey_rs.nonprob.outcomes import Model
from survey_rs.nonprob.quality import fit_bands, fit_table
from survey_rs.nonprob.weighting import Weighting


@dataclass(frozen=True, eq=False, repr=False)
class Matched(Adjusted):
    """What the two methods with a model of y share. `by` names columns of the reference.

    Where outcomes are null for different volunteers, `overlap`, `balance` and `effective_size`
    describe those with the first outcome.
    """

    _title: ClassVar[str]
    _estimators: dict[str, Matching]
    _threads: int | None

    @property
    def imputed(self) -> pl.DataFrame:
        """The reference's rows, with a column per outcome, and `name=level` for each probability.

        A name that the reference already has gets the suffix `_imputed`. These are predictions:
        a variance computed from them as if they were answers is far too small.
        """
        frame = self._weighting.samples.sources.reference.data
        for name, estimator in self._estimators.items():
            labels = [f"{name}={level}" for level in estimator.outcome.variable.levels] or [name]
            for level, label in enumerate(labels):
                values = estimator.measure(level).imputed.copy()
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
        """A row per recipient and donor of one outcome: their row numbers, `share` and `value`."""
        first, *others = self._select(y)
        if others:
            raise SurveyError(f"Name one outcome in y: {listing(self._estimators)}.")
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
        return next(iter(self._estimators.values())).weighting

    @property
    def _models(self) -> list[tuple[Model, Weighting]]:
        models = [(e.model or e.anchor, e) for e in self._estimators.values()]
        return [(model, e.weighting) for model, e in models if model.outcome is e.outcome]

    def _select(self, y: Columns | None) -> list[Matching]:
        schema = pl.DataFrame(
            schema={
                name: pl.String if estimator.outcome.variable.is_category else pl.Float64
                for name, estimator in self._estimators.items()
            }
        )
        try:
            names = schema.columns if y is None else column_names(schema, y, "y")
        except SurveyError:
            names = []
        if not names:
            raise SurveyError(
                f"y must name outcomes that were imputed: {listing(self._estimators)}; got {y!s}. "
                "Any other column or expression needs a model of its own."
            )
        return [self._estimators[name] for name in names]

    def _request(
        self, y: Columns | None, by: Columns | None
    ) -> tuple[Domains, list[tuple[Estimator, Partition]]]:
        estimators, reference = self._select(y), self._weighting.samples.sources.reference
        try:
            names = column_names(reference.data, by, "by", skip=reference.design_columns)
        except SurveyError as error:
            raise SurveyError(f"by names columns of the reference. {error}") from None
        domains = read_domains(reference.data, names)
        warn_of_unknown_groups(self._weighting.samples, names)
        distinct = {estimator.samples for estimator in estimators}
        partitions = {samples: Partition.of_reference(samples, domains) for samples in distinct}
        return domains, [(estimator, partitions[estimator.samples]) for estimator in estimators]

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
        first = next(iter(self._estimators.values()))
        if first.model is None:
            lines.append(f"Values come from the nearest {counted(first.donor_count, 'donor')}.")
        return Summary(self._title, [self._facts(), table, "\n".join(lines)])


class MassImputation(Matched):
    """A reference sample with outcomes predicted from volunteers. See `mass_impute`."""

    _title = "Mass imputation"

    def _check_totals(self) -> None:
        """Σ w·ŷ is in the units of the reference's weights, as any of its own totals is."""


class DoublyRobust(Matched):
    """Mass imputation, corrected by pseudo-weighted residuals. See `doubly_robust`."""

    _title = "Doubly robust estimation"


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_imputed"
    return name
