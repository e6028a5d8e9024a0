env_settings:
  env_path: gym:Pendulum-v1
  env_args: [--copies, "8"]
behaviors:
  Pendulum-v1:
    trainer_type: td3
    hyperparameters:
      batch_size: 128
      buffer_size: 20000
      buffer_init_steps: 1000
      learning_rate: 2.0e-3
      learning_rate_schedule: linear
      steps_per_update: 4
      tau: 0.04
      n_step: 3
    network_settings: {hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.98, strength: 0.1}
    max_steps: 20000
    summary_freq: 4000
