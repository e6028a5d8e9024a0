# For a ball on a tilting plate. Give the game with --env.
behaviors:
  Balance:
    trainer_type: ddpg
    hyperparameters:
      batch_size: 128
      buffer_size: 100000
      buffer_init_steps: 1000
      learning_rate: 1.0e-3
      steps_per_update: 8
      tau: 0.01
      n_step: 3
    network_settings: {normalize: true, hidden_units: 64, num_layers: 2}
    max_steps: 200000
    summary_freq: 12000
    early_stop: {target_reward: 95}
