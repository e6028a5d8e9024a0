"""The files that a run or a command leaves, and reading them back."""
