# DQN on CartPole, with the defaults.
seed_everything: 1
model:
  class_path: rollforge.DQN
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: CartPole-v1
run:
  total_steps: 40_000
  eval_every: 5_000
trainer:
  accelerator: cpu
