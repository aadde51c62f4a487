# MBSAC on Hopper, sized to take 100k steps in well under an hour of CPU.
seed_everything: 1
model:
  class_path: rollforge.MBSAC
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: cosine
    batch_size: 120  # a multiple of the 3 elites
    updates_per_step: 6  # divided by the horizon
    return_lambda: 0.9
    target_rate: 0.02
    gamma: 0.995
    target_entropy: -1.5
    max_grad_norm: 100
    hidden_sizes: [64, 64]
    layer_norm: true
    normalize_observations: true
    normalize_rewards: false
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    chunk_steps: 25
    capacity: 100_000
    warmup_steps: 5_000
run:
  total_steps: 100_000
  eval_every: 10_000
  checkpoint_every: 10_000
  log_every: 1_000
trainer:
  callbacks:
    - class_path: rollforge.EnsembleWorldModel
      init_args:
        members: 3
        elites: 3
        hidden_sizes: [128, 128, 128]
        fit_every: 250
        patience: 1
        max_epochs: 6
        max_epoch_batches: 50
        mean_loss: squared_error
        horizons: [3, 3]
