# PPO with action masks, against a random player.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-3
    learning_rate_schedule: linear
    epochs: 4
    batch_size: 256
    entropy_weight: 0.01
    gamma: 0.99
    gae_lambda: 0.95
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/TicTacToe-v0
    num_envs: 32
    chunk_steps: 32
    num_eval_envs: 100
run:
  total_steps: 30_000
  eval_every: 10_000
  eval_episodes: 500
trainer:
  accelerator: cpu
