# T-REX on Hopper: PPO on a reward learned from the checkpoints of a half-trained demonstrator.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 6e-4
    learning_rate_schedule: linear
    gamma: 0.995
    gae_lambda: 0.97
    batch_size: 128
    entropy_weight: 0.003  # without it, some seeds settle for standing still
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 400_000
  eval_every: 100_000
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        demonstrations:
          source: checkpoints
          demonstrator:
            run: {total_steps: 1e6, stop_return: 1000, eval_every: 8_192, eval_episodes: 5}
          stride: 8_192
          episodes: 8
        offset: 1.3  # Hopper can end its own episodes, so staying alive must pay
