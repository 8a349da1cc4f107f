"""Many real clients in one process, each with its own keys, journal and connections.

many_clients.py FEDERATION HOME...
"""

import asyncio
import sys
from pathlib import Path

import uvloop

from efdpc_client.privacy.policy import Policy
from efdpc_client.service import serve
from efdpc_client.site import Site
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.membership import Membership, load_keys
from efdpc_common.rpc.open_files import allow_open_files


async def main(federation: Federation, homes: list[Path]) -> None:
    allow_open_files(12 * len(homes) + 64, "Hosting these clients")
    await asyncio.gather(
        *(
            serve(
                Membership(load_keys(home), federation),
                home,
                Site(home / "rows.npy", home / "out", Policy(approval="automatic")),
            )
            for home in homes
        )
    )


if __name__ == "__main__":
    uvloop.run(main(Federation.load(Path(sys.argv[1])), list(map(Path, sys.argv[2:]))))
