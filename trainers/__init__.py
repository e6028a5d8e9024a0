"""Trainers for the bridge, and the `playbridge` command."""
