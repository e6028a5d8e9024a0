"""The engine's side of the protocol: any Python simulator as a player."""
