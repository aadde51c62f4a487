# MBSAC on Reacher, from 60 episodes. sac/reacher is the same without the world model.
seed_everything: 1
model:
  class_path: rollforge.MBSAC
  init_args:
    learning_rate: 4e-3
    batch_size: 120
    updates_per_step: 10  # divided by the horizon
    return_lambda: 0.95
    gamma: 0.95
    n_step: 1
    target_rate: 0.02
    temperature: 0.02
    hidden_sizes: [64, 64]
    layer_norm: true
    normalize_observations: true
    normalize_rewards: false
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Reacher-v5
    capacity: 100_000
    warmup_steps: 500
run:
  total_steps: 3_000
  eval_every: 500
  eval_episodes: 50
  log_every: 500
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.EnsembleWorldModel
      init_args:
        members: 3
        elites: 3
        hidden_sizes: [64, 64]
        learning_rate: 3e-3
        batch_size: 128
        patience: 20
        max_epochs: 200
        mean_loss: squared_error
        horizons: [5, 5]
