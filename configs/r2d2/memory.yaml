# R2D2 on a task that needs memory. With `--model.recurrent false` it stays at chance.
seed_everything: 1
model:
  class_path: rollforge.R2D2
  init_args:
    learning_rate: 3e-3
    target_every: 25
    target_rate: 1
    eval_epsilon: 0
    hidden_sizes: [64]
    lstm_size: 64
    batch_size: 32
    updates_per_step: 0.03125
    gamma: 0.95
    epsilon_spread: 2
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: rollforge/Recall-v0
    num_envs: 16
    chunk_steps: 10
    capacity: 20_000
    warmup_steps: 500
    burn_in: 0
    length: 10
    period: 10
    num_eval_envs: 100
run:
  total_steps: 16_000
  eval_every: 2_000
  eval_episodes: 100
trainer:
  accelerator: cpu
