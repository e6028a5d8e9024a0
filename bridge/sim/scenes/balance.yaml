behaviors:
  Balance:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 1.5e-3
      beta: 1.0e-3
      num_epoch: 3
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.98
    time_horizon: 64
    max_steps: 192000
    summary_freq: 32000  # one whole episode for each of the 32 agents
environment_parameters:
  mass: 1.0
