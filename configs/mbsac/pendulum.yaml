# MBSAC on Pendulum: three imagined steps after each real one.
seed_everything: 1
model:
  class_path: rollforge.MBSAC
  init_args:
    learning_rate: 1e-3
    batch_size: 128
    updates_per_step: 6  # divided by the horizon
    gamma: 0.98
    target_rate: 0.01
    max_grad_norm: 100
    hidden_sizes: [64, 64]
    layer_norm: false
    normalize_observations: false
    normalize_rewards: false
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Pendulum-v1
    capacity: 100_000
    warmup_steps: 500
run:
  total_steps: 5_000
  eval_every: 500
  log_every: 500
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.EnsembleWorldModel
      init_args:
        members: 5
        elites: 3
        hidden_sizes: [64, 64]
        batch_size: 64
        max_epochs: 20
        max_epoch_batches: 20
        mean_loss: squared_error
        horizons: [3, 3]
