"""Works out a job's features and categories from the sites' files themselves.

This is for commands such as `efdpc run`, whose user holds every file. Across machines nobody does,
so there the job lists its features. The errors here speak of those commands' flags.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from efdpc_client.tables.column_names import ColumnFinder, suggest
from efdpc_client.tables.column_values import ColumnValues
from efdpc_client.tables.formats import open_table, read_blocks
from efdpc_client.tables.header import UNNAMED
from efdpc_client.tables.table import Table
from efdpc_common.diagnostics import Sensitive, Setting
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_FEATURES
from efdpc_common.tasks.columns import Columns, Missing, markers_by_column


def discover_columns(
    paths: Sequence[Path],
    *,
    ignore: Sequence[str] = (),
    id_column: str | None = None,
    categorical: Sequence[str] = (),
    missing: Missing = "stop",
    missing_value: Sequence[str] = (),
    header_rows: int = 1,
    listed: Sequence[str] = (),
    apart: Mapping[str, str | None] | None = None,
) -> Columns:
    """Return the features of these files, in the first file's order and spelling.

    Every named column is a feature, except the id and those in `ignore`, and all the files must
    have the same ones. The `categorical` columns are read in full, to list their values.
    `listed` holds values that are categories just as they are spelled, each as COLUMN=VALUE.

    `apart` holds further columns that are not features, each under the setting that named it, as in
    {"truth": "kind"}. A setting that was not given has None.
    """
    if not paths:
        raise InputError("no_tables", "No table was given. Name one file for each site.")
    # This checks the two settings before any file is opened with them.
    Columns.checked(features=("any",), missing_value=tuple(missing_value), header_rows=header_rows)
    id_names = [] if id_column is None else [id_column]
    set_apart = {flag: name for flag, name in (apart or {}).items() if name is not None}
    left_out = [*ignore, *set_apart.values()]
    names_by_setting = {"ignore": ignore, "id": id_names, "one_hot": categorical}
    names_by_setting |= {flag: [name] for flag, name in set_apart.items()}

    names_by_setting["missing_value"] = [
        name for name in markers_by_column(missing_value) if name is not None
    ]
    names_by_setting["category"] = [name for name, _ in _split_listed(listed)]

    expected_names = [*id_names, *left_out, *categorical]
    finders = _open_all(paths, expected_names, missing_value, header_rows)
    _check_named_columns_exist(names_by_setting, finders)
    features_by_file = [_features_of(finder, left_out, id_names) for finder in finders]
    _check_same_features(finders, features_by_file)

    features = features_by_file[0]
    categories = {}
    for name in categorical:
        if not _is_feature(name, finders[0], features):
            raise InputError(
                "one_hot_not_a_feature",
                t'{Setting("one_hot", [name])}: "{name}" is not a feature.\n'
                t"A column cannot also be ignored or be the id, and it needs a name.",
            )
        feature = features[finders[0].position(name)]  # as the first file spells it
        categories[feature] = _values_of(feature, finders, listed).categories()
    for name, _ in _split_listed(listed):
        if _is_feature(name, finders[0], features) and (
            features[finders[0].position(name)] not in categories
        ):
            raise InputError(
                "category_in_numeric_column",
                t'{Setting("category")}: "{name}" is read as numbers.\n'
                t"Add {Setting('one_hot', [name])}.",
            )
    return Columns.checked(
        features=tuple(features.values()),
        categories=categories,
        missing=missing,
        missing_value=_as_the_job_spells(missing_value, finders[0], features),
        header_rows=header_rows,
    )


def discover_values(
    paths: Sequence[Path], name: str, columns: Columns, listed: Sequence[str] = ()
) -> ColumnValues:
    """Return all the values that one of the `columns` has in these files."""
    finders = _open_all(paths, columns.features, columns.missing_value, columns.header_rows)
    return _values_of(name, finders, listed)


def _open_all(
    paths: Sequence[Path], names: Sequence[str], missing_value: Sequence[str], header_rows: int
) -> list[ColumnFinder]:
    return [ColumnFinder(open_table(path, names, missing_value, header_rows)) for path in paths]


def _split_listed(listed: Sequence[str]) -> list[tuple[str, str]]:
    """Split each value of `--category` into its column and its value."""
    pairs = []
    for entry in listed:
        name, _, value = entry.rpartition("=")
        if not name or not value.strip():
            raise InputError(
                "invalid_category_flag",
                t'--category takes COLUMN=VALUE, such as region=NA, not "{entry}".',
            )
        pairs.append((name, value))
    return pairs


def _values_of(feature: str, finders: list[ColumnFinder], listed: Sequence[str]) -> ColumnValues:
    first = finders[0]
    column = first.position(feature)
    own = [value for name, value in _split_listed(listed) if column in first.matches(name)]
    return ColumnValues(feature, finders, own)


def _as_the_job_spells(
    missing_value: Sequence[str], finder: ColumnFinder, features: Mapping[int, str]
) -> tuple[str, ...]:
    """Give the markers their features' own names, and drop those of columns that are not read."""
    entries = []
    for name, texts in markers_by_column(missing_value).items():
        if name is None:
            entries += texts
        elif _is_feature(name, finder, features):
            entries += [f"{features[finder.position(name)]}={text}" for text in texts]
    return tuple(dict.fromkeys(entries))


def _check_named_columns_exist(
    names_by_setting: Mapping[str, Sequence[str]], finders: list[ColumnFinder]
) -> None:
    """Refuse a name that no file has, which is probably a typing mistake."""
    for setting_name, names in names_by_setting.items():
        for name in names:
            if any(finder.matches(name) for finder in finders):
                continue
            all_names = [other for finder in finders for other in finder.table.header]
            distinct_names = list(dict.fromkeys(all_names))
            hint = Sensitive(f"\n{suggest(name, distinct_names)}")
            setting = Setting(setting_name, [name])
            raise InputError("unknown_column", t'{setting}: no file has a column "{name}".{hint}')


def _features_of(
    finder: ColumnFinder, left_out: Sequence[str], id_names: list[str]
) -> dict[int, str]:
    """Return the names of one file's features, by their positions."""
    table = finder.table
    # A file need not have a column that is left out, but it must have the id.
    skipped = {column for name in left_out for column in finder.matches(name)}
    skipped |= {finder.position(name) for name in id_names}

    features: dict[int, str] = {}
    for column, name in enumerate(table.header):
        if column in skipped:
            continue
        if not UNNAMED.fullmatch(name):
            features[column] = name
            continue
        # An unnamed column before the first feature is a row index, and an empty one is harmless.
        if features and _has_values(table, column):
            raise InputError(
                "unnamed_column",
                t"{table.path}: column {column + 1} has values but no name.\n"
                t"Name it, or leave it out with {Setting('ignore', [name])}.",
            )

    if not features:
        raise InputError(
            "no_features",
            t"{table.path} has no column left to use as a feature.\n"
            t"At least one must have a name and be neither ignored nor the id.",
        )
    if len(features) > MAX_FEATURES:
        raise InputError(
            "too_many_features",
            t"{table.path} has {len(features):,} features, over the limit of {MAX_FEATURES:,}.\n"
            t"Keep fewer columns, or check that rows and columns are not swapped.",
        )
    if not _has_rows(table, min(features)):
        raise InputError(
            "no_rows", t"{table.path} has column names but no rows.\nExport the table again."
        )
    return features


def _has_values(table: Table, column: int) -> bool:
    """Say whether any of the table's top rows has something in this column."""
    return any(column < len(row.cells) and row.cells[column].strip() for row in table.top)


def _has_rows(table: Table, any_column: int) -> bool:
    if table.top:
        return True
    # The column is read as text, so that no cell can be refused for not being a number.
    first_block = next(read_blocks(table, [], [any_column]), None)
    return first_block is not None


def _is_feature(name: str, finder: ColumnFinder, features: Mapping[int, str]) -> bool:
    return any(column in features for column in finder.matches(name))


def _check_same_features(
    finders: list[ColumnFinder], features_by_file: list[dict[int, str]]
) -> None:
    """Refuse a file that lacks one of the first file's features, or that has one more."""
    first_table = finders[0].table
    names = list(features_by_file[0].values())
    for finder, features in zip(finders, features_by_file, strict=True):
        for name in names:
            if not _is_feature(name, finder, features):
                raise _not_in_both(name, has=first_table, lacks=finder.table)
        extra = features.keys() - {finder.position(name) for name in names}
        if extra:
            raise _not_in_both(features[min(extra)], has=finder.table, lacks=first_table)


def _not_in_both(name: str, *, has: Table, lacks: Table) -> InputError:
    return InputError(
        "column_mismatch",
        t'{has.path} has a column "{name}", and {lacks.path} does not.\n'
        t"Give it the same name in every file, or leave it out with {Setting('ignore', [name])}.",
    )
