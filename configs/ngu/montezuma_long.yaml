# NGU on Montezuma's Revenge for 40M frames, which is DI-engine's budget, on a CPU.
seed_everything: 1
model:
  class_path: rollforge.NGU
  init_args:
    learning_rate: 3e-4
    adam_eps: 1e-6
    batch_size: 32
    updates_per_step: 0.02
    gamma: 0.98
    explorer_gamma: 0.97
    n_step: 5
    target_every: 25
    target_rate: 1
    epsilon: 0.25
    epsilon_spread: 2.5
    arms: 4
    beta: 1.2
    relabel_ratio: 0.5
    conv_channels: []
    standardize_pixels: true
    least_pixel_spread: 4
    hidden_sizes: [256]
    lstm_size: 64
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: MontezumaRevengeNoFrameskip-v4
    env_kwargs: {frameskip: 8, frame_stack: 1, screen_size: 42, max_episode_steps: 1000}
    num_envs: 32
    chunk_steps: 25
    capacity: 500_000
    warmup_steps: 2_000
    burn_in: 2
    length: 16
    period: 8
    priority_exponent: 0.9
    importance_exponent: 0.3
run:
  total_steps: 5_000_000
  eval_every: 250_000
  eval_episodes: 5
  log_every: 25_000
  checkpoint_every: 250_000
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.EpisodicNovelty
      init_args:
        conv_channels: []
        standardize_pixels: true
        least_pixel_spread: 4
        embedding_size: 16
        neighbours: 40
        kernel_eps: 5  # a narrow kernel pays most for moving fast, which means falling
        weight_penalty: 1e-3
    - class_path: rollforge.RND
      init_args:
        form: excess
        statistics_steps: 800
        weight_penalty: 0.03
        conv_channels: []
        standardize_pixels: true
        least_pixel_spread: 4
        learning_rate: 3e-4
        last_steps: null  # replayed sequences favour rare states, which would then stop seeming new
        batch_size: 128
        updates_per_step: 0.01
        recent_steps: 300_000
    - class_path: rollforge.Coverage
    # One iteration's weights now and then stay in the first room for good. Their average is what is scored.
    - class_path: lightning.pytorch.callbacks.EMAWeightAveraging
      init_args: {decay: 0.98}
