"""The training loop, and the parts that plug into it."""
