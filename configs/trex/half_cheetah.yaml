# HalfCheetah: PPO on a reward learned from a half-trained demonstrator under rising noise (D-REX).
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
          # Early checkpoints tumble and get stuck more often as they speed up, so later is not better.
          source: noise
          demonstrator:
            run: {total_steps: 1e6, stop_return: 2000, eval_every: 4_096, eval_episodes: 3}
          noise_levels: [0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8]
          episodes: 8
        offset: centred
