# PPO with the H-term on Ant, with ElegantRL's settings. `--model.h_term null` is its plain PPO.
seed_everything: 1
model:
  class_path: rollforge.ElegantPPO
  init_args:
    learning_rate: 3.0517578125e-05  # 2^-15
    epochs: 32
    batch_size: 512
    sample_with_replacement: true
    gamma: 0.99
    gae_lambda: 0.94
    reward_scale: 0.0625
    ratio_clip: 0.3
    density_weight: 0.015625
    value_target: monte_carlo
    value_loss: huber
    value_weight: 1
    separate_optimizers: true
    actor_every: 1
    max_grad_norm: 2
    recompute_advantages: false
    normalize_advantages: rollout
    normalize_values: false
    normalize_observations: true
    observation_scale_limits: [0.0625, 16]
    hidden_sizes: [256, 256]
    activation: relu
    orthogonal_init: false
    initial_log_std: -0.5
    action_bound: tanh
    h_term:
      weight: 0.125
      form: log
      window_steps: 12
      discount: 0.8
      drop_ratio: 0.125
      min_steps: 4096
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Ant-v5
    env_kwargs: {include_cfrc_ext_in_observation: false}  # they were always 0 in the reference's -v3
    num_envs: 4
    chunk_steps: 1000
run:
  total_steps: 2e7
  stop_return: null  # the reference's target is 6000, and it too trains on past it
  eval_every: 200_000
  eval_episodes: 2
  checkpoint_every: 200_000
  threads: null
