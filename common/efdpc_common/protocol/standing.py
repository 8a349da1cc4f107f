"""How far a job has come, so that a member can tell when another has lost part of its journal.

The server commits each step before any client hears of it, and a client stores each submission
before it sends any of it. So in the ordinary course of things both of these hold, whoever crashes:

- No client has heard of more than the server remembers. If one has, the server was restored.
- The server has counted no submission that its client does not remember. If it has, that client's
  journal was restored or emptied.

The two compare when a client joins, and the client does so again with each notice.
"""

from efdpc_common.storage.documents import Document

#: A client and the server compare this many of their latest jobs when it joins. A journal that was
#: restored lacks the latest first. The list then takes about 1 MB, and a message may have 4 MB.
MOST_JOBS_COMPARED = 10_000


class Standing(Document):
    """What one client has heard of a job, or what the server would tell it. Nothing here falls."""

    #: When the job was submitted or last resumed, by the server.
    began: float = 0.0
    #: Whether it has ended since then.
    ended: bool = False
    #: How many rounds have been opened, and how many of those were released.
    opened: int = 0
    released: int = 0
    #: The index of the last released round whose cohort included the client.
    counted: int = 0

    def is_ahead_of(self, server: Standing) -> bool:
        """Return whether a client that stands here knows of steps that the server has forgotten."""
        return (
            self.counted > server.counted
            or self.opened > server.opened
            or self.released > server.released
            or (self.began, self.ended) > (server.began, server.ended)
        )
