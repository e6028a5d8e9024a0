"""A scene's statistics, and the settings that `--auto` chooses from them."""
