# PPO on Hopper with the policy and env settings of DI-engine's hopper_trex_onppo_config.
seed_everything: 0
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-4
    learning_rate_schedule: constant
    epochs: 10
    batch_size: 64
    gamma: 0.99
    gae_lambda: 0.97
    ratio_clip: 0.2
    value_clip: 0.2
    value_weight: 0.5
    entropy_weight: 0.0
    max_grad_norm: 0.5
    recompute_advantages: true
    normalize_advantages: minibatch
    normalize_values: true
    normalize_observations: false
    shared_sizes: [128, 128, 64]
    hidden_sizes: [64]
    activation: relu
    orthogonal_init: true
    initial_log_std: -0.5
    action_bound: none  # MuJoCo clamps the torque, but Hopper charges for the raw action
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 8
    chunk_steps: 256
    num_eval_envs: 10
run:
  total_steps: 1e10
  stop_return: 3000
  eval_every: 32_768  # 5,000 minibatch steps, rounded up to whole rollouts
  eval_episodes: 10
  checkpoint_every: 64_000  # 10,000 minibatch steps
