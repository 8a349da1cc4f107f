"""The errors of reading that callers tell apart. They can be imported without loading pyarrow."""

from efdpc_common.errors import InputError


class NoSuchColumn(InputError):
    """A table lacks a column that was asked for."""
