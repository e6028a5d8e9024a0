"""Learning from stored experience: what SAC, TD3, DDPG and MADDPG share."""
