"""The arithmetic of peaks that the client and the server both use."""
