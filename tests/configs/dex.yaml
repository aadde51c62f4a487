# DDPG on the hand, with a PointNet that goes on learning, at a tiny size.
model:
  init_args:
    batch_size: 8
    hidden_sizes: [8]
    point_cloud:
      num_points: 8
      feature_size: 8
      pretraining:
        run:
          total_steps: 32
          eval_episodes: 1
        data:
          init_args:
            chunk_steps: 8
        model:
          init_args:
            batch_size: 8
      finetune: true
    updates_per_chunk: 2
data:
  init_args:
    num_envs: 2
    chunk_steps: 5
    capacity: 40
    num_eval_envs: 3
    env_kwargs:
      train: 2
      test: 1
      max_episode_steps: 7
run:
  threads: 1
