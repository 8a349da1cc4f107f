"""The shuffler, which carries shares from the clients to the server and hides who sent which.

`inbox.py` has its rules, `mixing.py` works out what it sends on, and `service.py` takes the calls.
Nothing in this package is public API.
"""
