"""The built-in scenes, each with the config that trains it."""
