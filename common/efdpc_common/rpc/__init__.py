"""The gRPC code that all roles share.

    listener.py, guard.py    take calls, and decide who may make which
    peers.py                 makes calls, and retries them
    pieces.py                sends a large payload as a stream of small messages
    messages.py              converts rounds and notices to and from protobuf
    lane_calls.py            fetches a lane from its previous hop
    health.py                checks a member's own process
    waiting.py               waits for changes, and for several tasks at once
    open_files.py            makes room for many connections

Protobuf types appear only here and in the code that makes or serves calls. The rules of a round
never see them.
"""
