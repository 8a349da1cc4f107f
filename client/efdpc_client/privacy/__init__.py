"""What may leave the site: its policy, its history, and the gate that consults both."""
