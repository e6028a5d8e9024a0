"""Replay within a memory budget: what SAC, TD3, DDPG and MADDPG sample from."""
