behaviors:
  Fetch: &courier
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 1.0e-3
      beta: 1.0e-3
      num_epoch: 3
    network_settings:
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.9
    time_horizon: 40
    max_steps: 30000
    summary_freq: 5000
  Deliver: *courier
