"""A site's own limits on what a job may ask of it."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from efdpc_common.limits import MAX_DELTA, MAX_EPSILON, MAX_PEAKS
from efdpc_common.protocol.rounds import DEFAULT_MIN_CLIENTS, Route
from efdpc_common.storage.documents import Versioned, is_unset
from efdpc_common.tasks.clustering.settings import Labels
from efdpc_common.tasks.job_files import JOBS, Task
from efdpc_common.tasks.noisy.job import DEFAULT_DELTA, Delta, Epsilon

POLICY_FILE = "policy.toml"
#: The ledger and every refusal show the first eight digits of a job's id.
JobIdStart = Annotated[str, Field(pattern="^[0-9a-f]{8,32}$")]


class Policy(Versioned):
    """The gate applies these limits. docs/deploy.md explains them to a site's operator."""

    tasks: tuple[Task, ...] = ("clustering", "fedavg")
    #: Who approves an exact study: the operator, or the client itself unless the study is unusual.
    approval: Literal["manual", "automatic"] = "manual"
    #: The fewest sites whose answers are released together.
    min_clients: int = Field(default=DEFAULT_MIN_CLIENTS, ge=1)
    #: The fewest rows behind a peak or a total, and the fewest that the site must have to train.
    min_rows: int = Field(default=5, ge=1)
    max_peaks: int = Field(default=256, ge=1)
    routes: tuple[Route, ...] = ("ring",)
    labels: tuple[Labels, ...] = ("auto", "peaks", "graph")
    #: Whether to allow releases that could be subtracted from earlier ones.
    release_again: bool = False
    #: Whether to allow plain rounds, in which the server sees this site's own answer.
    plain: bool = False
    #: The jobs whose releases no later one is compared with, each by the start of its id. It is for
    #: a site that has corrected its table since, and accepts that the correction could be seen.
    disregard: tuple[JobIdStart, ...] = ()

    #: The privacy budget, for all time and all files. Without one, the site declines noisy jobs.
    epsilon: Epsilon = None
    delta: Delta = DEFAULT_DELTA
    #: Whether to allow releases without noise. By default, only a site with no budget does.
    exact: bool | None = Field(default=None, exclude_if=is_unset)

    @property
    def allows_exact(self) -> bool:
        return self.epsilon is None if self.exact is None else self.exact

    @property
    def min_cell(self) -> int:
        """The fewest values that a sum, or a difference of sums, may cover."""
        return 1 if self.release_again else self.min_rows

    def disregarded(self, job_ids: Sequence[str]) -> set[str]:
        """Return those of the ids that are listed. They must be given oldest first.

        Analysts choose their jobs' ids, so a later job that begins with the same digits is not.
        """
        oldest = ((one for one in job_ids if one.startswith(start)) for start in self.disregard)
        return {job_id for matches in oldest for job_id in islice(matches, 1)}

    @classmethod
    def allowing_all(cls) -> Self:
        """Return the policy of a site whose rows belong to whoever runs the whole federation."""
        return cls(
            tasks=tuple(JOBS),
            min_clients=1,
            min_rows=1,
            max_peaks=MAX_PEAKS,
            routes=("ring", "direct"),
            release_again=True,
            plain=True,
        ).with_any_noise()

    def with_any_noise(self) -> Self:
        """Return the policy with a budget that any one job fits, and with exact jobs allowed."""
        return self.but(epsilon=MAX_EPSILON, delta=MAX_DELTA, exact=True)

    @classmethod
    def of(cls, home: Path, file: Path | None) -> Self:
        """Read the given file or, without one, that in the home folder if it is there."""
        if file:
            return cls.load(file)
        if (home / POLICY_FILE).exists():
            return cls.load(home / POLICY_FILE)
        return cls()


def read_first_policy() -> str:
    """Return the text of the policy that `efdpc init` writes."""
    return files().joinpath("first_policy.toml").read_text(encoding="utf-8")


def write_first_policy(home: Path) -> None:
    """Give a new client a policy with comments, unless its operator has written one already."""
    with suppress(FileExistsError), (home / POLICY_FILE).open("x", encoding="utf-8") as file:
        file.write(read_first_policy())
