"""Loading the trainer that a site names. It comes from the site's own disk, never from a job."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from efdpc_client.site import Abstention
from efdpc_client.training.trainer import Trainer
from efdpc_common.diagnostics import Sensitive
from efdpc_common.errors import InputError, Refusal
from efdpc_common.reasons import Reason

TrainerFactory = Callable[[Path], Trainer]
#: The names of the modules that were made from trainers' files. A later file may replace one.
_loaded_files: set[str] = set()


def find_trainer(name: str) -> TrainerFactory:
    """Load `FILE.py:NAME` or `MODULE:NAME`. NAME is later called with the path of the data."""
    source, _, attribute = name.rpartition(":")
    if not source:
        raise InputError(
            "invalid_trainer_name", t'--trainer must be FILE.py:NAME or MODULE:NAME, not "{name}".'
        )
    try:
        if source.endswith(".py"):
            names = vars(_load_file(Path(source)))
        else:
            names = vars(importlib.import_module(source))
    except Exception as error:
        raise InputError(
            "trainer_import_failed", t"Cannot load the trainer {source}: {_describe(error)}"
        ) from None
    factory = names.get(attribute)
    if not callable(factory):
        raise InputError("trainer_not_found", t'{source} has no class or function "{attribute}".')
    return factory  # type: ignore[no-any-return]


def _load_file(path: Path) -> ModuleType:
    """Run a file as a module that is known by its name, so that workers can be given its functions.

    `multiprocessing` sends a function as the names of its module and itself. A file that is named
    like another module, such as random.py, does not take that one's place.
    """
    sys.path.append(str(path.resolve().parent))  # It may import its neighbours.
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    if path.stem in _loaded_files or not _is_another_module(path):
        sys.modules[path.stem] = module
        _loaded_files.add(path.stem)
    # An import would not run the file again after an edit, as a notebook's user expects.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _is_another_module(path: Path) -> bool:
    """Return whether importing a file's name would give something else than that file."""
    if path.stem in sys.modules or "." in path.stem:
        return True
    found = importlib.util.find_spec(path.stem)
    return found is not None and Path(found.origin or "").resolve() != path.resolve()


@contextmanager
def trainers_errors() -> Iterator[None]:
    """A trainer's message may quote rows, so the server and the log get only its kind."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        kind = type(error).__name__
        where = traceback.extract_tb(error.__traceback__)[-1]
        detail = Sensitive(_describe(error), kind)
        message = t"The trainer failed in {where.filename}, line {where.lineno}: {detail}"
        cause = InputError("trainer_failed", message)
        raise Abstention(Reason.TRAINER_FAILED, f"its trainer raised {kind}", cause) from None


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
