# DDPG with hindsight on a point that must reach a goal. `--data.strategy none` is its control.
seed_everything: 1
model:
  class_path: rollforge.DDPG
  init_args:
    batch_size: 128
    updates_per_chunk: 40
    reward_range: [-1, 0]
    action_penalty: 0.1
    hidden_sizes: [64, 64]
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    env_id: rollforge/Reach-v0
    num_envs: 16
    chunk_steps: 20
    capacity: 100_000
    warmup_steps: 0
    num_eval_envs: 100
run:
  total_steps: 19_200
  eval_every: 3_200
  eval_episodes: 100
trainer:
  accelerator: cpu
