# D-REX on a point that must reach the origin: ranks come from action noise. Every stage, in seconds.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 1e-3
    batch_size: 250
    gamma: 0.95
    activation: relu  # a tanh critic peaks amid its data, which leads to the origin on any reward
    epochs: 10
    gae_lambda: 0.95
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/PointMass-v0
    num_envs: 20
    chunk_steps: 100
run:
  total_steps: 10_000
  eval_every: 2_000
  eval_episodes: 20
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        demonstrations:
          source: noise
          episodes: 20
        pairs: 19_200
