"""One plan for each task: which query comes next, and what to make of the answers."""
