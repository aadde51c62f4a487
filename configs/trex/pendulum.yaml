# A reward for Pendulum from 200 rankings of the policy's own clips, without any demonstration.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-3
    learning_rate_schedule: linear
    batch_size: 256
    gamma: 0.95
    gae_lambda: 0.9
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Pendulum-v1
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 120_000
  eval_every: 40_000
  eval_episodes: 50
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        teacher: TrueReturnTeacher
        queries:
          labels: 200
          every: 8_192
