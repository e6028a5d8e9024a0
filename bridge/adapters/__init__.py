"""Games as mlagents-envs, Gymnasium and PettingZoo environments, and any `BaseEnv` as a game."""
