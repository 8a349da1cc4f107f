"""Free loopback ports, for members whose addresses must be known before they start."""

import socket
import sys
from contextlib import ExitStack


def reserve_address(stack: ExitStack, host: str = "127.0.0.1") -> str:
    """Find a free port, and return it as HOST:PORT. On Linux it stays ours until `stack` closes.

    The port is held by a socket that is bound but does not listen. Linux then gives it to no other
    program that asks for a free port, yet lets gRPC bind it, because both set SO_REUSEADDR. Other
    systems would refuse gRPC, so there the port is let go at once.
    """
    is_ipv6 = ":" in host
    holder = stack.enter_context(socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    port = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    return f"[{host}]:{port}" if is_ipv6 else f"{host}:{port}"
