# PPO on Catch, from pixels alone.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-3
    epochs: 4
    batch_size: 128
    gamma: 0.9
    gae_lambda: 0.8
    entropy_weight: 0.01
    recompute_advantages: false
    conv_channels: [8, 16]
    shared_sizes: [64]
    hidden_sizes: []
    activation: relu
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/Catch-v0
    num_envs: 32
    chunk_steps: 28
    num_eval_envs: 100
run:
  total_steps: 32_000
  eval_every: 4_000
  eval_episodes: 100
trainer:
  accelerator: cpu
