# A tiny PointNet, with its pre-training.
model:
  init_args:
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
