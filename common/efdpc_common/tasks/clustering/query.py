"""The query of a peak round."""

from functools import cached_property

from efdpc_common.protocol.rounds import PeakForm, Route
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.queries import Exposure, Query


class PeaksQuery(Query):
    """Asks for the density peaks of the rows that the job has not yet had.

    The broadcast gives the scaling and, from the second peak round on, the model so far.
    """

    name: str = "peaks"
    columns: Columns
    #: They include the most peaks that a site sends, and the fewest rows behind each.
    settings: Settings
    route: Route
    #: A site with more rows than this declines.
    max_rows: int
    #: Whether rows are still being appended to the site's files.
    growing: bool

    @property
    def exposure(self) -> Exposure:
        return Exposure.PEAKS

    @cached_property
    def form(self) -> PeakForm:
        features = len(self.columns.names)
        return PeakForm(records=self.settings.peaks, features=features, route=self.route)
