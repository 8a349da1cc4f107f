"""`efdpc drift`, which serves the lab's page on client drift and opens it in a browser."""

import os
import sys
import threading
from typing import Annotated

from typer import Option

from efdpc.cli.text import say


def drift(
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The page's port; 0 takes a free one.")
    ] = 8421,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Listen here. Whoever can reach it can use the page.")
    ] = "127.0.0.1",
    no_browser: Annotated[
        bool, Option("--no-browser", help="Only print the page's address.")
    ] = False,
) -> None:
    """Open a page that shows client drift, from rounds of the real FedAvg service."""
    from efdpc.cli.signals import run_until_signal
    from efdpc_lab.drift.serving import address_of, listen, serve

    def ready() -> None:
        say(f"The page is at {address}", "Ctrl-C stops it.")
        if not no_browser:
            _open_in_browser(address)

    with listen(host, port) as listener:
        address = address_of(listener)
        say("Starting a local federation of five clients.")
        run_until_signal(serve(listener, host, ready), service=True)


def _open_in_browser(address: str) -> None:
    import webbrowser

    # With no desktop, Python would start a text browser in this terminal.
    has_display = "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if sys.platform == "darwin" or has_display or "BROWSER" in os.environ:
        # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
