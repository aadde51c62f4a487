# T-REX on HalfCheetah: PPO on a reward learned from the checkpoints of a half-trained demonstrator.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 4e-4
    learning_rate_schedule: linear
    batch_size: 128
    gamma: 0.98
    gae_lambda: 0.92
    initial_log_std: -1.2
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: HalfCheetah-v5
    num_envs: 8
    chunk_steps: 256
run:
  total_steps: 600_000
  eval_every: 100_000
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        demonstrations:
          source: checkpoints
          demonstrator:
            run: {total_steps: 1e6, stop_return: 1500, eval_every: 8_192, eval_episodes: 3}
          stride: 8_192
          episodes: 4
        offset: centred
