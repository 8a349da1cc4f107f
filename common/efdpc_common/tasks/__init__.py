"""What analysts ask for and get back: jobs, their queries, and their models."""
