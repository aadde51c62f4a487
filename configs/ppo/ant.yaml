# PPO on Ant, tuned for the best return at 1M steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-4
    learning_rate_schedule: linear
    batch_size: 128
    epochs: 6
    gamma: 0.98
    gae_lambda: 0.85
    initial_log_std: -1.3
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Ant-v5
    env_kwargs: {include_cfrc_ext_in_observation: false}  # they were always 0 in the peers' -v3
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 1e6
  eval_every: 100_000
trainer:
  accelerator: cpu
