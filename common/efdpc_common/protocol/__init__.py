"""How answers travel, whatever the task: members, rounds, shares, sums and lanes."""
