"""Raises this process's limit on open files.

Each connection counts as an open file, and the usual limit of 1,024 is too low for a large
federation. A process may raise its own (soft) limit as far as its account's hard limit.
"""

import sys

from efdpc_common.errors import InputError


def allow_open_files(needed: int, purpose: str) -> None:
    """Allow at least `needed` open files, or raise an error that starts with `purpose`."""
    if sys.platform == "win32":  # Its sockets are not files, and have no such limit.
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise InputError(
            "open_file_limit",
            t"{purpose} needs {needed:,} open files, and this account may have {hard:,}.\n"
            t"Raise its hard limit (`ulimit -Hn`).",
        )
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
