"""The results of `mass_impute` and `doubly_robust`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import polars as pl

from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames import Columns, Outcome, inputs_of
from survey_rs._frames.columns import check_row_by_row, expand, is_computed, label_of, refers_to
from survey_rs._inference import Domains
from survey_rs._models import Summary
from survey_rs._models.learner import Learner
from survey_rs.learners.boosting import XGBoost
from survey_rs.nonprob.estimators import ImputingEstimator, WeightedEstimator
from survey_rs.nonprob.groups import GroupReader
from survey_rs.nonprob.matching import Imputation
from survey_rs.nonprob.observed import VolunteerColumns
from survey_rs.nonprob.outcomes import Answers, Model
from survey_rs.nonprob.quality import fit_bands, fit_table
from survey_rs.nonprob.result import VolunteerResult
from survey_rs.nonprob.weighting import Weighting

#: The rows of a table of matches (3.2 GB).
MAX_LISTED = 100_000_000


@dataclass(frozen=True, eq=False, repr=False)
class ImputationResult(VolunteerResult):
    """What the two methods with a model of y share.

    `y` names the outcomes that they were fitted to, or is an expression of one. Under
    `missing="impute"`, the diagnostics describe the volunteers who answered the first.
    """

    _title: ClassVar[str]
    #: Whether every estimate adds its `residual`.
    _corrects: ClassVar[bool]
    _imputations: dict[str, Imputation]
    _threads: int | None

    @property
    def imputed(self) -> pl.DataFrame:
        """The reference's rows, with a column per outcome, and `name=level` for each probability.

        For an outcome with nulls, `name_answered` is the chance of answering, by which to weigh
        each prediction. A name that the reference already has gets the suffix `_imputed`. These are
        predictions: a variance computed from them as if they were answers is far too small.
        """
        frame = self._weighting.samples.sources.reference.data
        for name, imputation in self._imputations.items():
            labels = [f"{name}={level}" for level in imputation.outcome.variable.levels] or [name]
            columns = {label: imputation.of_level(at) for at, label in enumerate(labels)}
            if not imputation.outcome.known.all():
                columns[imputation.outcome.answered.name] = imputation.chances
            for label, predicted in columns.items():
                values = predicted.imputed.copy()
                frame.insert_column(frame.width, pl.Series(_unused(label, frame.columns), values))
        return frame

    @property
    def fit(self) -> pl.DataFrame:
        """Each model's cross-validated `r2` and `rmse` among the volunteers, pseudo-weighted."""
        return fit_table(self._models)

    @property
    def learners(self) -> dict[str, Learner | dict[str, Learner]]:
        """Each outcome's learner, with the settings chosen. Pass all or one to skip the tuning.

        An outcome of three or more levels has a dict of them, and one with nulls has a second
        under `name_answered`.
        """
        found: dict[str, Learner | dict[str, Learner]] = {}
        answering = (each.answering for each in self._imputations.values())
        for model in (*(model for model, _ in self._models), *filter(None, answering)):
            by_level = dict(zip(model.outcome.model_names, model.learners, strict=True))
            found[model.outcome.name] = by_level if len(by_level) > 1 else model.learners[0]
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
            for name, learner in self._learners.items()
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
        first, *others = map(self._imputation_of, self._outcomes(y))
        if others:
            raise SurveyError(f"Name one outcome in y: {listing(self._imputations)}.")
        recipients = len(first.samples.reference_weights)
        if (count := first.donors.count_pairs(recipients)) > MAX_LISTED:
            raise SurveyError(
                f"Ties make {count:,} pairs; the limit is {MAX_LISTED:,}. Use imputed, or match a "
                "subset of the reference at a time."
            )
        variable, known = first.outcome.variable, first.outcome.known
        rows = pl.Series(first.samples.rows[known], dtype=pl.Int64)
        answers = pl.Series(first.outcome.values[known])
        if variable.is_category:
            answers = pl.Series(sorted(variable.levels)).gather(answers.cast(pl.UInt32))
        parts = (
            pl.DataFrame(
                {
                    "reference_row": numbers,
                    "sample_row": rows.gather(donors),
                    "share": shares,
                    "value": answers.gather(donors),
                }
            )
            for numbers, donors, shares in first.donors.pairs(recipients)
        )
        return pl.concat(parts, rechunk=False)

    @property
    def _weighting(self) -> Weighting:
        return next(iter(self._imputations.values())).weighting

    @property
    def _models(self) -> list[tuple[Model, Weighting]]:
        models = [(e.model or e.anchors[0], e) for e in self._imputations.values()]
        return [(model, e.weighting) for model, e in models if model.outcome is e.outcome]

    @property
    def _learners(self) -> dict[str, Learner]:
        """By the name of each model."""
        nested = (v if isinstance(v, dict) else {k: v} for k, v in self.learners.items())
        return {name: learner for each in nested for name, learner in each.items()}

    @property
    def _groups(self) -> GroupReader:
        return GroupReader.of(self._weighting.samples.sources, volunteers_first=False)

    def _outcomes(self, y: Columns | None, domains: Domains | None = None) -> list[Outcome]:
        """The name of each fitted outcome that is meant, or else an expression of one."""
        types = {
            name: pl.String if each.outcome.variable.is_category else pl.Float64
            for name, each in self._imputations.items()
        }
        try:
            items = list(types) if y is None else expand(pl.DataFrame(schema=types), y, "y")
        except SurveyError:
            items = []
        found = [outcome for item in items if (outcome := self._find(item)) is not None]
        if not found or len(found) < len(items):
            raise SurveyError(
                f"y must name outcomes that were imputed, {listing(types)}, or be an expression of "
                f"one of them alone; got {y!s}. Any other needs a model of its own."
            )
        return found

    def _find(self, item: Outcome) -> Outcome | None:
        sources = {name: each.outcome.source for name, each in self._imputations.items()}
        if names := [name for name, source in sources.items() if refers_to(item, source)]:
            return names[0]
        frame = self._weighting.samples.sources.sample._data.header
        inputs = inputs_of(item, frame) if is_computed(item) else []
        if len(inputs) != 1 or not isinstance(sources.get(inputs[0]), str):
            return None
        check_row_by_row(frame, item, "y")
        return item

    def _imputation_of(self, item: Outcome) -> Imputation:
        (found,) = self._outcomes(item)
        if isinstance(found, str):
            return self._imputations[found]
        (name,) = inputs_of(found, self._weighting.samples.sources.sample._data.header)
        fitted = self._imputations[name]
        outcome = Answers.read(found, fitted.samples)
        if (outcome.known != fitted.outcome.known).any():
            raise SurveyError(
                f"{label_of(found)} is null for other volunteers than {name!r} is, so it needs a "
                "model of its own. Add it to the y that you fit."
            )
        return replace(fitted, outcome=outcome)

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> VolunteerColumns:
        chosen = [self._imputation_of(item) for item in columns]
        imputation, *others = chosen or [next(iter(self._imputations.values()))]
        if any(other.samples is not imputation.samples for other in others):
            raise SurveyError(
                f"{listing(each.outcome.name for each in chosen)} are null for different "
                "volunteers. For a statistic of both, fit on those who answered both."
            )
        if others:
            anchors = dict.fromkeys(anchor for each in chosen for anchor in each.anchors)
            imputation = replace(imputation, anchors=list(anchors))
        membership = self._groups.membership(imputation.samples, domains, where)
        scheme = imputation.replicates or imputation.samples.sources.process
        common = imputation.weighting, [each.outcome for each in chosen], membership, scheme
        is_alike = all((each.outcome.known == imputation.outcome.known).all() for each in others)
        if membership.reference is None or not is_alike:
            # No model says which of the reference's rows are among these people.
            return WeightedEstimator(*common)
        # The model knows nothing of a group that x does not decide, but the residuals do.
        return ImputingEstimator(*common, imputation, self._corrects or not membership.follows_x)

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
        if self._corrects:
            table = table.drop("residual")
        lines = [f"{name}: {learner!r}" for name, learner in self._learners.items()]
        first = next(iter(self._imputations.values()))
        if first.model is None:
            lines.append(f"Values come from the nearest {counted(first.donor_count, 'donor')}.")
        facts = "\n".join([self._facts(), *self._nulls()])
        return Summary(self._title, [facts, table, "\n".join(lines)])

    def _nulls(self) -> list[str]:
        lines = []
        for name, each in self._imputations.items():
            if nulls := len(each.samples.sources.eligible) - int(each.outcome.known.sum()):
                meaning = "everyone" if each.outcome.known.all() else "those who would answer"
                lines.append(
                    f"{name} is null for {counted(nulls, 'volunteer')}; estimates are of {meaning}"
                )
        return lines


class MassImputation(ImputationResult):
    """A reference sample with outcomes predicted from volunteers. See `mass_impute`."""

    _title, _corrects = "Mass imputation", False


class DoublyRobust(ImputationResult):
    """Mass imputation, corrected by pseudo-weighted residuals. See `doubly_robust`."""

    _title, _corrects = "Doubly robust estimation", True


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_imputed"
    return name
