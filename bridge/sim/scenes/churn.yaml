behaviors:
  ChurnA: &churn
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 2.0e-3
      beta: 1.0e-3
      num_epoch: 3
    network_settings:
      hidden_units: 32
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.5
    time_horizon: 16
    max_steps: 50000
    summary_freq: 10000
  ChurnB: *churn
