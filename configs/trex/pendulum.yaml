# SAC on a reward for Pendulum from 200 rankings of the policy's own clips, without any demonstration.
seed_everything: 1
model:
  class_path: rollforge.SAC
  init_args:
    learning_rate: 1e-3
    batch_size: 128
    gamma: 0.98
    target_rate: 0.01
    hidden_sizes: [64, 64]
    layer_norm: false
    normalize_observations: false
    normalize_rewards: false
    n_step: 1
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Pendulum-v1
    capacity: 100_000
    chunk_steps: 10
    warmup_steps: 500
run:
  total_steps: 6_000
  eval_every: 2_000
  eval_episodes: 50
  log_every: 500
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        activation: silu
        teacher: TrueReturnTeacher
        queries:
          labels: 200
          every: 500
