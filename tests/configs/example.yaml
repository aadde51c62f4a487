# A user's on-policy algorithm, at a tiny size.
data:
  init_args:
    num_envs: 2
