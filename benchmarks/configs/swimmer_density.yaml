# PPO's defaults on Swimmer, with a strong H-term in its density form. `--model.h_term null` is its control.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    h_term:
      weight: 1
      form: density
      window_steps: 8
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Swimmer-v5
run:
  total_steps: 3e5
trainer:
  accelerator: cpu
