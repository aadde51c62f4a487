# A neural reward on Reacher, from poor demonstrations and from rankings of the policy's own clips.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 2e-3
    learning_rate_schedule: linear
    batch_size: 256
    gamma: 0.95
    gae_lambda: 0.9
    initial_log_std: -1.5  # with more noise, the cost of the actions decides every ranking
    epochs: 10
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Reacher-v5
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 100_000
  eval_every: 50_000
  eval_episodes: 50
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        demonstrations:
          source: checkpoints
          rank_by: return
          demonstrator:
            model: {init_args: {initial_log_std: 0}}
          last: 10_240
          stride: 2_048
          episodes: 4
        learning_rate: 3e-3
        weight_penalty: 0.003
        pairs: 6_400
        activation: silu
        spread_penalty: 0  # the teacher's rankings guard against exploitation
        teacher: TrueReturnTeacher
        queries:
          labels: 300
          every: 6_144
          clip_steps: 10
          candidates: 8
          updates_per_label: 10
