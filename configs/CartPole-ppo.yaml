env_settings:
  env_path: gym:CartPole-v1
  env_args: [--copies, "8"]
behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 1.0e-3
      beta: 1.0e-4
      lambd: 0.9
      num_epoch: 10
    network_settings: {normalize: true, hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.98, strength: 0.1}
    time_horizon: 32
    max_steps: 100000
    summary_freq: 10000
    early_stop: {target_reward: 500}
