env_settings:
  env_path: pettingzoo:mpe2.simple_speaker_listener_v4
  env_args: [--copies, "16"]
default_settings:
  trainer_type: maddpg
  hyperparameters:
    batch_size: 256
    buffer_size: 100000
    buffer_init_steps: 2000
    learning_rate: 2.0e-3
    steps_per_update: 16
    tau: 0.02
  network_settings: {hidden_units: 64, num_layers: 2}
  reward_signals:
    extrinsic: {gamma: 0.9}
  max_steps: 200000
  summary_freq: 10000
  early_stop: {target_reward: -10}
behaviors:
  speaker:
  listener:
