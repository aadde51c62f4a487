# MBSAC on Hopper, sized to take 100k steps in well under an hour of CPU.
seed_everything: 1
model:
  class_path: rollforge.MBSAC
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: cosine
    batch_size: 120
    updates_per_step: 4  # divided by the horizon
    return_lambda: 0.9
    target_rate: 0.02
    temperature: 0.2
    learn_temperature: false
    max_grad_norm: 100
    hidden_sizes: [128, 128]
    layer_norm: true
    normalize_observations: true
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    chunk_steps: 25
    capacity: 100_000
    warmup_steps: 5_000
run:
  total_steps: 100_000
  eval_every: 5_000
  checkpoint_every: 10_000
  log_every: 1_000
trainer:
  callbacks:
    - class_path: rollforge.EnsembleWorldModel
      init_args:
        hidden_sizes: [128, 128, 128]
        batch_size: 128
        fit_every: 500
        patience: 0
        max_epochs: 3
        max_epoch_batches: 50
        horizons: [4, 4]
