# NGU on Montezuma's Revenge, small enough for a CPU.
seed_everything: 1
model:
  class_path: rollforge.R2D2
  init_args:
    learning_rate: 1e-3
    adam_eps: 1e-6
    batch_size: 16
    updates_per_step: 0.02
    gamma: 0.99
    explorer_gamma: 0.97
    n_step: 5
    target_every: 25
    target_rate: 1
    epsilon_spread: 2
    arms: 4
    beta: 0.1
    relabel_ratio: 0.5
    conv_channels: [8, 16, 16]
    standardize_pixels: true
    hidden_sizes: [128]
    lstm_size: 128
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: MontezumaRevengeNoFrameskip-v4
    env_kwargs: {frame_stack: 1, max_episode_steps: 1_000}
    num_envs: 8
    chunk_steps: 50
    capacity: 200_000
    warmup_steps: 2_000
    burn_in: 4
    length: 20
    period: 20
run:
  total_steps: 200_000
  eval_every: null
  eval_episodes: 1
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.EpisodicNovelty
      init_args:
        conv_channels: [8, 8]
        standardize_pixels: true
        kernel_eps: 0.01
    - class_path: rollforge.RND
      init_args:
        form: multiplier
        statistics_steps: 2_000
        conv_channels: [8, 8]
        standardize_pixels: true
    - class_path: rollforge.Coverage
