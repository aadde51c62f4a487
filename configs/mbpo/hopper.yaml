# MBPO on Hopper in 60k steps: SAC, fed half by rollouts of a learned model. It is sized for a CPU.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: cosine
    batch_size: 120
    updates_per_step: 4
    target_rate: 0.01
    gamma: 0.995
    target_entropy: -1.5
    max_grad_norm: 100
    hidden_sizes: [64, 64]
    layer_norm: true
    normalize_observations: true
    normalize_rewards: false
    n_step: 1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    chunk_steps: 25
    capacity: 100_000
    warmup_steps: 5_000
run:
  total_steps: 60_000
  eval_every: 5_000
  checkpoint_every: 10_000
  log_every: 1_000
trainer:
  callbacks:
    - class_path: rollforge.EnsembleWorldModel
      init_args:
        members: 4
        elites: 3
        hidden_sizes: [128, 128, 128]
        batch_size: 128
        fit_every: 250
        patience: 1
        max_epochs: 6
        max_epoch_batches: 50
        mean_loss: squared_error
        horizons: [1, 5]
        horizon_steps: [10_000, 30_000]
        imagination:
          sample_noise: true
          rollouts: 10_000
          real_ratio: 0.5
