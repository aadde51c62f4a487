# PPO on Humanoid, with smaller updates than `ppo/humanoid`, for a budget of 10M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-4
    learning_rate_schedule: linear
    batch_size: 1024
    epochs: 4
    gamma: 0.985
    gae_lambda: 0.9
    initial_log_std: -0.7
    hidden_sizes: [256, 256]
    activation: relu
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Humanoid-v5
    env_kwargs: {include_cfrc_ext_in_observation: false}  # they were always 0 in the peers' -v3
    num_envs: 32
    chunk_steps: 256
run:
  total_steps: 1e7
  eval_every: 200_000
trainer:
  accelerator: cpu
