# R2D2 with both curiosity callbacks, at a tiny size.
model:
  init_args:
    batch_size: 3
    updates_per_step: 0.15
    lstm_size: 8
    hidden_sizes: [8]
    target_every: 2
    eval_epsilon: 0.1
data:
  init_args:
    num_envs: 2
    chunk_steps: 5
    warmup_steps: 30
    capacity: 120
    burn_in: 2
    length: 6
    period: 3
    env_id: CartPole-v1
run:
  threads: 1
