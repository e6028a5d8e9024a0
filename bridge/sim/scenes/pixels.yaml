behaviors:
  Pixels:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 1.0e-3
      beta: 5.0e-3
      num_epoch: 3
    network_settings:
      vis_encode_type: simple
      hidden_units: 64
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.9
    time_horizon: 20
    max_steps: 40000
    summary_freq: 5000
