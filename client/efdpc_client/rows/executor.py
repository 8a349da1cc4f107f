"""Where the work on a site's files is done: here, unless the site has a Dask cluster."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from efdpc_common.storage.files import replacing

#: Takes the fraction that is done. It raises once the work is no longer wanted.
Progress = Callable[[float], None]


@dataclass(frozen=True)
class Task[T]:
    """Work on the files in `reads`. Dask may pickle `call` and repeat it, so it changes nothing."""

    reads: Sequence[Path]
    call: Callable[[Progress], T]


@dataclass(frozen=True)
class Writing[T]:
    """A task that makes the file `target` from the file `source`."""

    source: Path
    target: Path
    call: Callable[[BinaryIO, Progress], T]


class Executor:
    """Runs tasks one after another, in this process. Results always come in the tasks' order."""

    def split(self, paths: Sequence[Path]) -> list[Sequence[Path]]:
        """Divide files into the groups that are each read by one task."""
        return [paths]

    def run[T](self, tasks: Sequence[Task[T]], progress: Progress) -> Generator[T]:
        sizes = [size_of(task.reads) for task in tasks]
        for task, task_progress in zip(tasks, _divided(progress, sizes), strict=True):
            yield task.call(task_progress)

    def write[T](self, writings: Sequence[Writing[T]], progress: Progress) -> Iterator[T]:
        return self.run([Task([one.source], partial(_write, one)) for one in writings], progress)


def in_turn(paths: Collection[Path], progress: Progress) -> Iterator[tuple[Path, Progress]]:
    """Yield each file with a callback that turns the fraction read of it into that of them all."""
    sizes = [size_of([path]) for path in paths]
    return zip(paths, _divided(progress, sizes), strict=True)


def size_of(paths: Sequence[Path]) -> int:
    """Return the files' bytes, but never 0, so that they can be a share of the work."""
    return max(sum(path.stat().st_size for path in paths), 1)


def _divided(progress: Progress, sizes: Sequence[int]) -> Iterator[Progress]:
    """Yield a callback for each piece of some work, which reports the progress of the whole."""
    done = 0
    total = sum(sizes)
    for size in sizes:

        def part(fraction: float, done: int = done, size: int = size) -> None:
            progress((done + fraction * size) / total)

        yield part
        done += size


def _write[T](writing: Writing[T], progress: Progress) -> T:
    with replacing(writing.target) as file:
        return writing.call(file, progress)
