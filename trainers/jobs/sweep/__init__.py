"""Searching for settings, by training many times."""
