# NGU in MiniGrid's four rooms, seen through the agent's 7 x 7 view. It needs the minigrid extra.
seed_everything: 1
model:
  class_path: rollforge.NGU
  init_args:
    learning_rate: 1e-3
    adam_eps: 1e-6
    target_every: 25
    target_rate: 1
    hidden_sizes: [128]
    lstm_size: 64
    batch_size: 32
    updates_per_step: 0.01
    gamma: 0.97
    explorer_gamma: 0.9
    n_step: 3
    epsilon_spread: 3
    arms: 2
    beta: 0.02
    relabel_ratio: 0.5
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: minigrid:MiniGrid-MultiRoom-N4-S5-v1
    wrappers:
      - minigrid.wrappers.OneHotPartialObsWrapper
      - minigrid.wrappers.ImgObsWrapper
      - gymnasium.wrappers.FlattenObservation
      - rollforge.SuccessIfRewarded
    num_envs: 16
    chunk_steps: 25
    capacity: 100_000
    warmup_steps: 4_000
    burn_in: 4
    length: 16
    period: 16
    num_eval_envs: 50
run:
  total_steps: 600_000
  eval_every: 300_000
  eval_episodes: 100
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.EpisodicNovelty
      init_args:
        normalize_observations: false
        kernel_eps: 0.01
        hidden_sizes: [64]
    - class_path: rollforge.RND
      init_args:
        normalize_observations: false
        form: multiplier
        hidden_sizes: [64]
