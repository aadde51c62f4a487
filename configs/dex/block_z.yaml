# DDPG with hindsight on the hand, which turns one block about z.
seed_everything: 1
model:
  class_path: rollforge.DDPG
  init_args:
    batch_size: 256
    samples_per_step: 32
    n_step: 3
    target_rate: 0.2
    reward_range: [-1, 0]
    observation_limit: 200
    min_observation_std: 0.01
    sees_achieved_goal: false
    action_penalty: 1
    hidden_sizes: [256, 256, 256]
    goal_as_turn: true
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    env_id: rollforge/Hand-v0
    env_kwargs: {train: block, physics: fast}
    eval_env_kwargs: {physics: published}
    num_envs: 8
    chunk_steps: 20  # the target networks move after each chunk
    capacity: 1e6
    warmup_steps: 0
    num_eval_envs: 50
run:
  total_steps: 800_000
  eval_every: 100_000
  eval_episodes: 100
  log_every: 20_000
  threads: null
