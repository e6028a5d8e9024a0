# Pairs that pick doors from pictures. Give the game with --env benchmarks/doors.py.
behaviors:
  Doors:
    trainer_type: maddpg
    hyperparameters:
      batch_size: 32
      buffer_size: 10000
      buffer_init_steps: 1000
      learning_rate: 1.0e-3
      steps_per_update: 8
      tau: 0.02
    network_settings: {hidden_units: 32, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.5, strength: 10}
    max_steps: 8000
    summary_freq: 1600
