# Behaviour cloning, at a tiny size.
model:
  init_args:
    updates_per_step: 0.1
    hidden_sizes: [8]
    demonstrations:
      source: noise
      stride: null
      episodes: 1
      noise_levels: [0, 1]
      demonstrator:
        run:
          total_steps: 64
          eval_episodes: 1
        data:
          init_args:
            chunk_steps: 8
data:
  init_args:
    env_id: Pendulum-v1
    env_kwargs:
      max_episode_steps: 10
    num_envs: 2
    chunk_steps: 16
