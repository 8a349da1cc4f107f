"""A job that scores a trained model on the sites' rows."""

from functools import cached_property
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from efdpc_common.diagnostics import Remedy, Setting
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns, HeaderRows, Missing, MissingValue, markers_by_column
from efdpc_common.tasks.evaluation.queries import EvaluationQuery, evaluation_queries
from efdpc_common.tasks.model_files import AnyModel
from efdpc_common.tasks.model_jobs import JobWithModel
from efdpc_common.tasks.noisy.job import ALL_OTHERS, MayBeNoisy, NoisyQuery, check_noisy_classes
from efdpc_common.tasks.training.trained import Trained


class EvaluateJob(JobWithModel, MayBeNoisy):
    """The tables are read as the model's own job read them, unless these settings say otherwise."""

    TAKES: ClassVar[type[Trained]] = Trained

    #: It has no default, because a job is sent without its defaults.
    task: Literal["evaluate"]
    missing: Missing | None = None
    #: These markers come on top of the model's own.
    missing_value: MissingValue = ()
    header_rows: HeaderRows | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        card = self.model_card
        if card is None:
            return self
        if card.target is None:
            raise ValueError("the model predicts no column")
        known = {None, card.target.name, *card.columns.features}
        if unknown := markers_by_column(self.missing_value).keys() - known:
            name = min(map(str, unknown))
            raise ValueError(f'missing_value names "{name}", which the model does not use')
        if self.is_noisy:
            check_noisy_classes(card.target.classes)
        if self.bounds.keys() - {ALL_OTHERS, card.target.name} or (
            self.bounds and card.target.classes
        ):
            raise ValueError("bounds: scoring takes them only for the target of a regression")
        return self

    def with_model(self, model: AnyModel) -> Self:
        job = super().with_model(model)
        if self.missing == "mean" and model.scaling and model.scaling.fill is None:
            dropping = Remedy("Drop such rows instead", Setting("missing", ["drop"]))
            raise InputError(
                "model_has_no_means",
                "This model holds no means to fill gaps with.",
                remedies=[dropping],
            )
        return job

    @cached_property
    def columns(self) -> Columns:
        """The model's features, as the sites read them in this job."""
        own = self.card.columns
        changes = {
            "missing": self.missing or own.missing,
            "missing_value": tuple(dict.fromkeys([*own.missing_value, *self.missing_value])),
            "header_rows": self.header_rows or own.header_rows,
        }
        return Columns.checked(**dict(own) | changes)

    @cached_property
    def noisy_query(self) -> NoisyQuery:
        assert self.card.target
        return NoisyQuery(columns=self.card.target.after(self.columns))

    @cached_property
    def exact_queries(self) -> tuple[EvaluationQuery, ...]:
        assert self.card.target
        return evaluation_queries(self.columns, self.card.target)
