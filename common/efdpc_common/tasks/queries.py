"""Queries: the one question that a round puts to every site.

A job file implies a short list of queries (`Job.queries`), and the server may ask no others. So a
site that has read a job knows all that it can be asked. What depends on earlier rounds, such as
the scaling or a model's weights, is not part of a query: it is in the job's broadcast.
"""

from abc import abstractmethod
from enum import StrEnum
from functools import cached_property
from typing import ClassVar

from efdpc_common.protocol.rounds import Form, Round
from efdpc_common.protocol.sums import SumLayout
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.moments import moments_layout
from efdpc_common.tasks.preparation import Preparation


class Exposure(StrEnum):
    """What an answer shows of a site's rows. The gate's rules go by this, and not by the task."""

    #: Exact sums over all the rows that the query uses, or over a few large groups of them.
    TOTALS = "totals"
    #: Exact sums over many small groups of those rows.
    PEAKS = "peaks"
    #: Counts of rows, and scores of a model. Neither can be added up to a column's values.
    COUNTS = "counts"
    #: A change to a model's weights, or the model's score.
    TRAINING = "training"
    #: A total that gets noise, and that the site's privacy budget pays for.
    NOISY = "noisy"
    #: Nothing, because the answer is worked out from numbers in the job itself.
    NOTHING = "nothing"


class Query(Document):
    """The base of all queries. A subclass states its columns, its grouping and its layout."""

    #: The most rounds in which a job asks it, unless the job's own settings state that number.
    MAX_ROUNDS: ClassVar[int] = 1

    #: It tells a job's queries apart, and the ledger shows it.
    name: str
    #: What is done to each row before it enters the answer.
    preparation: Preparation | None = None

    @property
    @abstractmethod
    def exposure(self) -> Exposure:
        """How an answer groups the site's rows."""

    @property
    @abstractmethod
    def form(self) -> Form:
        """The size of an answer, and the way in which it travels."""

    def travels_as(self, form: Form) -> bool:
        """Return whether a round of this form can carry the answer."""
        return form == self.form

    def fewest_clients(self, round: Round) -> int:
        """Return the fewest clients whose joint answer the server can work out in this round."""
        return round.min_clients


class TotalsQuery(Query):
    """A query whose answer is one vector of sums over the site's rows."""

    columns: Columns

    @property
    @abstractmethod
    def layout(self) -> SumLayout:
        """The fields of the vector."""

    @property
    def exposure(self) -> Exposure:
        return Exposure.TOTALS

    @cached_property
    def form(self) -> Form:
        return self.layout.form


class Target(Document):
    """The column that a model learns to predict. A row that lacks it is left out."""

    name: str
    #: The values that the column may have. There are none if it is a quantity.
    classes: tuple[str, ...] = ()

    def after(self, features: Columns) -> Columns:
        """Return the features and then the target, whose classes are read as categories."""
        classes = {self.name: self.classes} if self.classes else {}
        names = (*features.features, self.name)
        return features.but(features=names, categories=features.categories | classes)


class MomentsQuery(TotalsQuery):
    """Asks for the count, mean and variance of each column, from which the server scales them."""

    name: str = "scaling"
    #: A target that is a quantity is summed too, after the features. Classes never are.
    target: Target | None = None
    #: A site with fewer rows than this declines. Above 1, it also leaves out the rows with a cell
    #: so extreme that fewer than this many of its cells are like it.
    min_rows: int = 1
    #: A site with more rows than this declines.
    max_rows: int | None = None
    #: Whether rows are still being appended to the site's files.
    growing: bool = False

    @property
    def summed_names(self) -> tuple[str, ...]:
        """The name of each column of the answer."""
        if self.target and not self.target.classes:
            return (*self.columns.names, self.target.name)
        return self.columns.names

    @property
    def layout(self) -> SumLayout:
        return moments_layout(len(self.summed_names))
