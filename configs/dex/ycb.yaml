# One policy, without a cloud, for the YCB meshes in `--data.env_kwargs.mesh_folder`. Ten of them are held out.
seed_everything: 1
model:
  class_path: rollforge.DDPG
  init_args:
    batch_size: 8  # for each object
    samples_per_step: 64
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
    env_kwargs: {train: available, test: available, physics: fast}
    eval_env_kwargs: {physics: published}
    num_envs: 33
    chunk_steps: 5  # the target networks move after each chunk
    capacity: 30_000
    warmup_steps: 0
    num_eval_envs: 43
run:
  total_steps: 660_000
  eval_every: null  # one takes two minutes
  eval_episodes: 860
  log_every: 33_000
trainer:
  accelerator: cpu
