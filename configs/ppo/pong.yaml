# PPO on Pong, with frames and convolutions small enough for a CPU.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: linear
    epochs: 4
    batch_size: 128
    gae_lambda: 0.9
    ratio_clip: 0.2
    entropy_weight: 0.01
    recompute_advantages: false
    conv_channels: [16, 32]
    standardize_pixels: true  # the ball is otherwise too faint
    shared_sizes: [256]
    hidden_sizes: []
    activation: relu
    gamma: 0.98
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: PongNoFrameskip-v4
    env_kwargs: {screen_size: 44, frame_stack: 3}
    num_envs: 8
    chunk_steps: 128
run:
  total_steps: 400_000
  eval_every: 200_000
  eval_episodes: 10
  log_every: 10_000
  threads: null
