# T-REX on HalfCheetah: PPO on a reward learned from the checkpoints of a half-trained demonstrator.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-4
    learning_rate_schedule: linear
    batch_size: 128
    gamma: 0.99
    gae_lambda: 0.95
    initial_log_std: -1.2
    epochs: 10
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 8
    chunk_steps: 256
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
          rank_by: return  # the demonstrator tumbles more often as it speeds up, so later is not better
          demonstrator:
            run: {total_steps: 1e6, stop_return: 2200, eval_every: 8_192, eval_episodes: 3}
          stride: 8_192
          episodes: 8
