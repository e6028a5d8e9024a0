env_settings:
  env_path: pettingzoo:mpe2.simple_spread_v4
  env_args: [--copies, "16"]
behaviors:
  agent:
    trainer_type: maddpg
    hyperparameters:
      batch_size: 256
      buffer_size: 300000
      buffer_init_steps: 6000
      learning_rate: 2.0e-3
      steps_per_update: 32
      tau: 0.01
      n_step: 3
    network_settings: {normalize: true, hidden_units: 96, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.9}
    max_steps: 2000000
    summary_freq: 48000
    early_stop: {target_reward: -15.5}
