# DQN on Pong under the usual Atari protocol, with convolutions narrow enough for a CPU.
seed_everything: 1
model:
  class_path: rollforge.DQN
  init_args:
    learning_rate: 2.5e-4
    learning_rate_schedule: constant
    adam_eps: 1.5e-4
    batch_size: 32
    target_every: 250
    final_epsilon: 0.02
    epsilon_steps: 50_000
    conv_channels: [16, 32, 32]
    hidden_sizes: [256]
    normalize_rewards: false
    gamma: 0.99
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: PongNoFrameskip-v4
    num_envs: 8
    chunk_steps: 8
    capacity: 100_000
    warmup_steps: 10_000
run:
  total_steps: 800_000
  eval_every: 200_000
  eval_episodes: 5
  log_every: 10_000
  threads: null
trainer:
  callbacks:
    - class_path: rollforge.AtariProtocol
