# Tiny sizes for a preset's world model.
trainer:
  callbacks:
  - init_args:
      hidden_sizes: [16]
      batch_size: 16
      max_epochs: 2
      fit_every: 30
      horizons: [1, 3]
      horizon_steps: [50, 150]
