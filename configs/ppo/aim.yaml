# PPO on a camera beside a joint reading.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-3
    learning_rate_schedule: linear
    epochs: 4
    batch_size: 128
    gamma: 0.5
    gae_lambda: 0.8
    recompute_advantages: false
    conv_channels: [8, 16]
    shared_sizes: [64]
    hidden_sizes: [64]
    activation: relu
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/Aim-v0
    num_envs: 32
    chunk_steps: 18
    num_eval_envs: 100
run:
  total_steps: 20_000
  eval_every: 5_000
  eval_episodes: 200
trainer:
  accelerator: cpu
