# PPO with NGU's episodic bonus, in a corridor whose start is baited.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 1e-3
    epochs: 4
    batch_size: 160
    gamma: 0.9
    entropy_weight: 0.01
    normalize_observations: false
    gae_lambda: 0.95
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/BaitedCorridor-v0
    num_envs: 16
    chunk_steps: 40
run:
  total_steps: 16_000
  eval_every: 4_000
  eval_episodes: 1
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.EpisodicNovelty
      init_args:
        normalize_observations: false
        reward_weight: 0.1
        kernel_eps: 0.01
        classifier_size: 32
        learning_rate: 1e-4
