"""Models that are made to fit a game, smaller or weaker, and checked by playing it."""
