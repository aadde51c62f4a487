# One policy turns the 33 training objects of a folder of YCB meshes, and is scored on 10 more.
# An update has as many rows as in dex/block_z, and the targets lag by as many env steps.
model:
  class_path: rollforge.DDPG
  init_args:
    batch_size: 8
    samples_per_step: 12.8
    target_rate: 0.2
    reward_range: [-1, 0]
    observation_limit: 200
    min_observation_std: 0.01
    sees_achieved_goal: false
    action_penalty: 1
    hidden_sizes: [256, 256, 256]
    goal_as_turn: true
    compile: true
    point_cloud:
      num_points: 32
      feature_size: 128
      pretraining:
        model: {init_args: {learning_rate: 2e-3, halve_every: 40_000, batch_size: 64}}
        run: {total_steps: 120_000, eval_every: null, eval_episodes: 50}
data:
  class_path: rollforge.HindsightDataModule
  init_args:
    env_id: rollforge/Hand-v0
    env_kwargs: {train: available, test: available}
    num_envs: 33
    chunk_steps: 100
    capacity: 30_000
    warmup_steps: 0
    num_eval_envs: 43
run:
  total_steps: 330_000
  eval_every: null
  eval_episodes: 860
  log_every: 33_000
  checkpoint_every: 33_000
trainer:
  accelerator: cpu
