"""Watching a scene, and saying what would stop it from learning."""
