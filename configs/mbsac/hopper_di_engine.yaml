# MBSAC on Hopper with every setting of DI-engine's hopper_mbsac_mbpo_config. It is sized for a GPU.
seed_everything: 0
model:
  class_path: rollforge.MBSAC
  init_args:
    learning_rate: 3e-4
    critic_learning_rate: 3e-4
    batch_size: 256
    updates_per_step: 20  # divided by the horizon: 20, 10, 6
    return_lambda: 0.8
    critic_targets: imagined
    gamma: 0.99
    target_rate: 0.005
    temperature: 0.2
    learn_temperature: false
    max_grad_norm: 100
    hidden_sizes: [256, 256]
    layer_norm: false
    normalize_observations: false
    uniform_warmup: false
    normalize_rewards: false
    entropy_per_action: -1
data:
  class_path: rollforge.ReplayDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 1
    chunk_steps: 1
    capacity: 1e6
    warmup_steps: 10_000
    num_eval_envs: 8
run:
  total_steps: 100_000
  stop_return: 100_000
  eval_every: 500
  eval_episodes: 8
  checkpoint_every: 1_000
  threads: null
trainer:
  callbacks:
    - class_path: rollforge.EnsembleWorldModel
      init_args:
        members: 7
        elites: 5
        hidden_sizes: [200, 200, 200, 200]
        learning_rate: 1e-3
        batch_size: 256
        weight_decay: true
        normalize_targets: false
        mean_loss: likelihood
        fit_every: 250
        holdout_ratio: 0.1
        patience: 5
        max_epochs: 100  # the reference has no cap
        max_epoch_batches: null
        horizons: [1, 3]
        horizon_steps: [20_000, 40_000]
