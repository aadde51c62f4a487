# PPO with the H-term on Swimmer, with ElegantRL's settings. `--model.h_term null` is its plain PPO.
seed_everything: 1
model:
  class_path: rollforge.ElegantPPO
  init_args:
    learning_rate: 6.103515625e-05  # 2^-14
    epochs: 4
    batch_size: 512
    sample_with_replacement: true
    gamma: 0.993
    gae_lambda: 0.95
    reward_scale: 0.5
    ratio_clip: 0.2
    density_weight: 0.05
    value_target: monte_carlo
    value_loss: huber
    value_weight: 1
    separate_optimizers: true
    actor_every: 1
    max_grad_norm: 3
    recompute_advantages: false
    normalize_advantages: rollout
    normalize_values: false
    normalize_observations: false
    hidden_sizes: [256, 256]
    activation: relu
    orthogonal_init: false
    initial_log_std: -0.5
    action_bound: tanh
    h_term:
      weight: 0.125
      form: log
      window_steps: 64
      discount: 0.8
      drop_ratio: 0.25
      min_steps: 4096
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Swimmer-v5
    num_envs: 4
    chunk_steps: 1000
run:
  total_steps: 2e6
  stop_return: null  # the reference's target is 360, and it too trains on past it
  eval_every: 100_000
  eval_episodes: 2
  checkpoint_every: 100_000
  threads: null
