"""What the fork server loads for a noisy job must not make its members' noise alike."""

import subprocess
import sys

from efdpc.local import fork_server

FORK_AND_DRAW = """
import os
from efdpc.local import fork_server
from efdpc_common.protocol import noise

fork_server._preload(fork_server.MEMBER, also_load=[], epsilon=1.0, delta=None)
assert noise.largest_cost.cache_info().currsize == 1
for _ in range(3):
    if os.fork() == 0:
        print(noise._gaussian(2.0**40)([0, 0]), flush=True)
        os._exit(0)
    os.wait()
"""


def test_members_forked_after_opendp_was_loaded_draw_different_noise():
    command = [sys.executable, "-c", FORK_AND_DRAW]
    environment = fork_server._members_environment(sites=1)
    done = subprocess.run(command, env=environment, capture_output=True, check=True, timeout=100)
    assert done.stderr == b""  # os.fork warns if any library has left a thread running.
    assert len(set(done.stdout.splitlines())) == 3
