"""What the clients of a local federation report to the command that started them.

A client tells its own operator things that the server never learns, such as how many rows it has.
On one machine the user is the operator of every site, so these reports can go into the result.
`client.py` sends the events, and this module collects them.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from efdpc.local.messages import decode_object
from efdpc.progress import Progress
from efdpc_client.privacy.ledger import Entry
from efdpc_client.site import Labelled
from efdpc_common.diagnostics import Diagnostic


class SiteEvents:
    """Collects the sites' reports by site name, and moves the bar of `progress` if one is given."""

    def __init__(self, file_sizes: Mapping[str, int], progress: Progress | None) -> None:
        #: The ledger entry of each site's latest submission. A site that sent nothing has none.
        self.last_sent: dict[str, Entry] = {}
        #: And that of its first.
        self.first_sent: dict[str, Entry] = {}
        #: How many bytes each site has uploaded, over all rounds.
        self.bytes_sent: Counter[str] = Counter()
        #: How each site's rows were labelled, once they have been.
        self.labelled: dict[str, Labelled] = {}
        #: By site and text, so that a repeated note counts once.
        self._notes: dict[str, dict[str, Diagnostic]] = {site: {} for site in file_sizes}
        self._file_sizes = file_sizes
        self._progress = progress
        #: For each phase, the fraction of its file that each site has read.
        self._fractions: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def hear(self, site: str, event: dict[str, Any]) -> None:
        """Take one event. Those of other kinds, such as a member's log lines, are ignored."""
        match event["event"]:
            case "progress" if self._progress:
                phase = event["phase"]
                self._fractions[phase][site] = event["fraction"]
                self._progress.advance(phase, self._fraction_read(phase))
            case "note":
                note = decode_object(event["note"])
                self._notes[site][str(note)] = replace(note, message=t"{site}: {note}")
            case "sent":
                entry = Entry.parse(event["entry"].encode(), site)
                self.first_sent.setdefault(site, entry)
                self.last_sent[site] = entry
                self.bytes_sent[site] += entry.bytes
            case "labelled":
                self.labelled[site] = Labelled.parse(event["result"].encode(), site)

    @property
    def notes(self) -> list[Diagnostic]:
        """The sites' notes on their tables, in the order of the sites."""
        return [note for notes in self._notes.values() for note in notes.values()]

    def _fraction_read(self, phase: str) -> float:
        """Measure a phase's progress in bytes over all sites, so that a large file counts more."""
        fractions = self._fractions[phase]
        bytes_read = sum(self._file_sizes[site] * done for site, done in fractions.items())
        return bytes_read / sum(self._file_sizes.values())
