"""The server's gRPC services, which are thin layers over its job manager."""
