# DQN on Pong, with clipped rewards as usual, and with frames and convolutions small enough for a CPU.
seed_everything: 1
model:
  class_path: rollforge.DQN
  init_args:
    learning_rate: 5e-4
    adam_eps: 1e-5
    batch_size: 64
    updates_per_step: 0.125
    gamma: 0.99
    n_step: 5
    target_every: 100
    final_epsilon: 0.02
    epsilon_steps: 30_000
    conv_channels: [16, 32]
    hidden_sizes: [256]
    layer_norm: false
    standardize_pixels: true  # at this size, the ball is otherwise too faint
    normalize_rewards: false
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: PongNoFrameskip-v4
    env_kwargs: {screen_size: 44, frame_stack: 3}
    num_envs: 8
    chunk_steps: 8
    capacity: 100_000
    warmup_steps: 5_000
run:
  total_steps: 300_000
  eval_every: 100_000
  eval_episodes: 10
  log_every: 10_000
trainer:
  callbacks:
    - class_path: rollforge.AtariProtocol
