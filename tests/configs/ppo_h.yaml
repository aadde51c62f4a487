# PPO with the H-term, at a tiny size.
model:
  init_args:
    batch_size: 32
    epochs: 2
    hidden_sizes: [16]
    h_term:
      window_steps: 4
      min_steps: 50
data:
  init_args:
    num_envs: 2
    chunk_steps: 32
    env_id: Pendulum-v1
    env_kwargs:
      max_episode_steps: 20
run:
  threads: 1
