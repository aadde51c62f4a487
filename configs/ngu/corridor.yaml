# NGU in a corridor whose start is baited. `--model.beta 0` is its control.
seed_everything: 1
model:
  class_path: rollforge.NGU
  init_args:
    learning_rate: 1e-3
    target_every: 25
    target_rate: 1
    eval_epsilon: 0
    hidden_sizes: [64]
    lstm_size: 64
    batch_size: 32
    updates_per_step: 0.03125
    gamma: 0.9
    explorer_gamma: 0.9
    n_step: 1
    epsilon_spread: 2
    arms: 2
    relabel_ratio: 1
    eval_arm: explore
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: rollforge/BaitedCorridor-v0
    num_envs: 8
    chunk_steps: 40
    capacity: 50_000
    warmup_steps: 320
    burn_in: 2
    length: 8
    period: 8
run:
  total_steps: 48_000
  eval_every: 4_000
  eval_episodes: 1
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.EpisodicNovelty
      init_args:
        normalize_observations: false
        kernel_eps: 0.01
        classifier_size: 32
        learning_rate: 1e-4
    - class_path: rollforge.RND
      init_args:
        normalize_observations: false
        form: multiplier
        hidden_sizes: [32]
