"""Describing and checking files: configs, demos, recordings, models and runs."""
