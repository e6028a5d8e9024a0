"""What each command does, as functions that a program can call too."""
