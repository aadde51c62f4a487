# DQN on LunarLander, with the defaults. It needs the extra `box2d`.
seed_everything: 1
model:
  class_path: rollforge.DQN
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: LunarLander-v3
run:
  total_steps: 200_000
  eval_every: 25_000
trainer:
  accelerator: cpu
