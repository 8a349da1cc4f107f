"""The names that the sites of a local command go by in its results and messages.

A site is named after its file. Inside the federation its client has a numbered member name instead,
such as "site-1", so whatever comes back from the server has to be translated for the user.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from efdpc_client.tables import stem
from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.protocol.figures import RunFigures


def name_tables(files: Sequence[Path], out: Path) -> dict[str, Path]:
    """Return the files by site name, in the order given. `out` is the folder for the results.

    A site's name is its file's name without the extension. Where files share a name, each gets its
    folder's name in front: north/data.csv becomes "north-data". Case is ignored in comparing names,
    because each name becomes a labels file, and some file systems ignore case.
    """
    check_files(files, out)
    files_per_stem = Counter(stem(file).casefold() for file in files)
    tables: dict[str, Path] = {}
    by_folded_name: dict[str, Path] = {}
    for file in files:
        name = stem(file)
        if files_per_stem[name.casefold()] > 1:
            name = f"{file.absolute().parent.name}-{name}"
        if name.casefold() in by_folded_name:
            other = by_folded_name[name.casefold()]
            raise InputError(
                "duplicate_site_name", t"{other} and {file} would share a labels file. Rename one."
            )
        by_folded_name[name.casefold()] = file
        tables[name] = file
    return tables


def check_files(files: Sequence[Path], out: Path) -> None:
    """Refuse a file that is listed twice, by any path, or that the labels could overwrite."""
    seen: dict[tuple[int, int], Path] = {}
    for file in files:
        status = file.stat()
        identity = (status.st_dev, status.st_ino)
        if identity in seen:
            raise InputError(
                "duplicate_file",
                t"{seen[identity]} and {file} are the same file. List each site once.",
            )
        seen[identity] = file
        if file.resolve().parent == (out / "labels").resolve():
            raise InputError(
                "input_in_labels_directory",
                t"{file} lies where the labels will go. Give another folder as {Setting('out')}.",
            )


def with_site_names(message: str, names: Mapping[str, str]) -> str:
    """Replace the member names in `message`. `names` has each site's name by its member name."""
    return re.sub(r"\bsite-\d+\b", lambda match: names.get(match[0], match[0]), message)


def figures_with_site_names(figures: RunFigures, names: Mapping[str, str]) -> RunFigures:
    """Replace the member names in `figures`. `names` has each site's name by its member name."""
    services = {"server", *figures.shufflers}

    def renamed(member: str) -> str:
        name = names.get(member, member)
        # The site of a file called server.csv keeps its number, or two members would share a name.
        return member if name in services else name

    clients = tuple(renamed(client) for client in figures.clients)
    links = tuple(
        link.but(sender=renamed(link.sender), receiver=renamed(link.receiver))
        for link in figures.links
    )
    return figures.but(clients=clients, links=links)
