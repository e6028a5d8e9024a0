"""Collecting on many machines. Only `on_ray` imports Ray, and the rest runs without it."""
