# NGU on Montezuma's Revenge. It is sized for a GPU, and has never been run on one.
seed_everything: 1
model:
  class_path: rollforge.NGU
  init_args:
    learning_rate: 5e-4
    batch_size: 64
    updates_per_step: 0.0025
    gamma: 0.997
    explorer_gamma: 0.99
    n_step: 5
    target_rate: 0.001
    arms: 8
    beta: 0.3
    relabel_ratio: 0
    target_every: 1
    hidden_sizes: [512]
    lstm_size: 512
    normalize_observations: false
    normalize_rewards: false
data:
  class_path: rollforge.SequenceDataModule
  init_args:
    env_id: MontezumaRevengeNoFrameskip-v4
    num_envs: 8
    chunk_steps: 50
    capacity: 200_000
    warmup_steps: 6_400
    burn_in: 20
    length: 80
    period: 40
    num_eval_envs: 8
run:
  total_steps: 1e7
  stop_return: 100_000
  eval_every: 400_000
  eval_episodes: 8
  checkpoint_every: 400_000
  log_every: 10_000
  threads: null
trainer:
  precision: bf16-mixed
  callbacks:
    - class_path: rollforge.EpisodicNovelty
      init_args:
        classifier_size: 512
    - class_path: rollforge.RND
      init_args:
        form: multiplier
        embedding_size: 64
    - class_path: rollforge.Coverage
