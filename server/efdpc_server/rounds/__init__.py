"""How the server takes any job through its rounds, whatever the task."""
