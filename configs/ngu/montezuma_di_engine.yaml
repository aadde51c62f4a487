# NGU on Montezuma's Revenge with the values of DI-engine's montezuma_ngu_config. It is sized for a GPU.
seed_everything: 0
model:
  class_path: rollforge.NGU
  init_args:
    learning_rate: 5e-4
    batch_size: 64
    updates_per_step: 0.0025  # 8 for each collection of 32 sequences of 100 steps
    gamma: 0.997
    explorer_gamma: 0.99
    n_step: 5
    value_rescale: 1e-2
    target_every: 1
    target_rate: 0.001
    max_grad_norm: null
    adam_eps: 1e-8
    epsilon: 0.4
    epsilon_spread: 8
    eval_epsilon: 0
    arms: 8
    beta: 0.3
    eval_arm: exploit
    conv_channels: [128, 128, 512]
    hidden_sizes: [512]
    lstm_size: 512
    relabel_ratio: 0
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: MontezumaRevengeNoFrameskip-v4
    num_envs: 8
    chunk_steps: 50
    capacity: 200_000
    env_kwargs: {frame_stack: 4}
    warmup_steps: 6_400  # 64 sequences
    burn_in: 20
    length: 80
    period: 80  # the reference's 100 leaves steps that are never learned from
    priority_exponent: 0.6
    importance_exponent: 0.4
    importance_updates: 100_000
    num_eval_envs: 8
run:
  total_steps: 1e7
  stop_return: 100_000
  eval_every: 400_000  # 1,000 updates
  eval_episodes: 8
  checkpoint_every: 400_000
  log_every: 10_000
  threads: null
trainer:
  callbacks:
    - class_path: rollforge.EpisodicNovelty
      init_args:
        conv_channels: [128, 128, 64]
        embedding_size: 64
        learning_rate: 1e-3
        last_steps: null
        batch_size: 320
        updates_per_step: 0.003125  # 10 for each collection of 32 sequences of 100 steps
        recent_steps: 32_000  # 10 collections
        classifier_size: 512
        rescale_last_reward: false
        last_reward_weight: 1
    - class_path: rollforge.RND
      init_args:
        form: multiplier
        conv_channels: [128, 128, 64]
        embedding_size: 64
        learning_rate: 1e-3
        last_steps: null
        batch_size: 320
        updates_per_step: 0.003125  # 10 for each collection of 32 sequences of 100 steps
        recent_steps: 32_000  # 10 collections
    - class_path: rollforge.Coverage
