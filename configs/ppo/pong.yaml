# PPO on Pong, with convolutions narrow enough for a CPU.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 7e-4
    learning_rate_schedule: linear
    epochs: 3
    batch_size: 128
    gae_lambda: 0.9
    ratio_clip: 0.2
    entropy_weight: 0.01
    recompute_advantages: false
    conv_channels: [16, 32, 32]
    shared_sizes: [256]
    hidden_sizes: []
    activation: relu
    gamma: 0.99
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: PongNoFrameskip-v4
    num_envs: 8
    chunk_steps: 128
run:
  total_steps: 700_000
  eval_every: 350_000
  eval_episodes: 5
  log_every: 10_000
  threads: null
