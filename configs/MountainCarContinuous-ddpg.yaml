env_settings:
  env_path: gym:MountainCarContinuous-v0
  num_envs: 2
behaviors:
  MountainCarContinuous-v0:
    trainer_type: ddpg
    hyperparameters:
      batch_size: 128
      buffer_size: 300000
      buffer_init_steps: 5000
      learning_rate: 1.0e-3
      steps_per_update: 6
      tau: 0.01
      n_step: 5
      # Only pushes that last reach the flag, and uniform actions cancel out.
      random_start: false
      exploration: ornstein_uhlenbeck
      exploration_noise: 0.15
      exploration_theta: 0.03
    network_settings: {normalize: true, hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.99, strength: 0.1}
    max_steps: 30000
    summary_freq: 5000
