"""The documents of a clustering job that both the server and the clients use."""
