# R2D2 on CartPole, with one epsilon schedule for all envs.
seed_everything: 1
model:
  class_path: rollforge.R2D2
  init_args:
    learning_rate: 1e-3
    target_every: 25
    target_rate: 1
    eval_epsilon: 0
    hidden_sizes: [64]
    lstm_size: 64
    batch_size: 32
    updates_per_step: 0.03125
    gamma: 0.99
    epsilon: 1.0
    epsilon_spread: 0
    final_epsilon: 0.05
    epsilon_steps: 20_000
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: CartPole-v1
    num_envs: 16
    chunk_steps: 16
    capacity: 100_000
    warmup_steps: 1_000
    burn_in: 4
    length: 12
    period: 6
run:
  total_steps: 80_000
  eval_every: 10_000
trainer:
  accelerator: cpu
