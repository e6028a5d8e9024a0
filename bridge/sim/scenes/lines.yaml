behaviors:
  Lines:
    trainer_type: auto
    max_steps: 60000
