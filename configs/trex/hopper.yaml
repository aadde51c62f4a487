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
  total_steps: 700_000
  eval_every: 100_000
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        demonstrations:
          source: checkpoints
          demonstrator:
            model: {init_args: {gamma: 0.99}}  # a patient demonstrator often learns to stand still
            run: {total_steps: 1e6, stop_return: 900, eval_every: 4_096, eval_episodes: 3}
          stride: 4_096
          episodes: 4
        offset: 2  # Hopper can end its own episodes, so staying alive must pay
        ordered_starts: false  # a hopper gathers speed, so ordered starts would teach that without any ranking
        pairs: 6_400
        activation: silu
        teacher: TrueReturnTeacher
        queries:
          labels: 300
          every: 32_768
          clip_steps: 50
