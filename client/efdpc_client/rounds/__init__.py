"""How a client follows jobs and delivers its answers, whatever the task."""
