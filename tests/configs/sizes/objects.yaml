# A few objects and short episodes for the hand.
data:
  init_args:
    env_kwargs:
      train: 2
      test: 1
      max_episode_steps: 7
