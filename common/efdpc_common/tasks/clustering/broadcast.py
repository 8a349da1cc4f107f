"""What the server tells all clients of a clustering job between rounds."""

from efdpc_common.storage.documents import Document
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.scaling import Scaling


class Broadcast(Document):
    """What a clustering job has worked out so far. A client needs it to answer the next round."""

    #: How every site must scale its rows. It is None until the scaling is known.
    scaling: Scaling | None = None
    #: The latest model. It is None until the first peak round has been released.
    model: Model | None = None
