"""What the server and the clients share of federated training."""
