# PPO on four choices at once, each of eight options.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-3
    epochs: 4
    batch_size: 128
    gamma: 0.5
    gae_lambda: 0.8
    recompute_advantages: false
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/Match-v0
    num_envs: 8
    chunk_steps: 64
    num_eval_envs: 50
run:
  total_steps: 16_384
  eval_every: 8_192
  eval_episodes: 100
trainer:
  accelerator: cpu
