# T-REX on Hopper with every setting of DI-engine's hopper_trex_onppo_config.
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
  judge_by_true_reward: true
  eval_every: 32_768  # 5,000 minibatch steps, rounded up to whole rollouts
  eval_episodes: 10
  checkpoint_every: 64_000  # 10,000 minibatch steps
trainer:
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        demonstrations:
          source: checkpoints
          first: 64_000  # minibatch steps 10,000 to 90,000 of the PPO above
          last: 576_000
          stride: 64_000
          episodes: 2  # one to train on, as in the reference, and one held out
        holdout_ratio: 0.5
        offset: raw
        hidden_sizes: [512, 64]
        activation: relu
        members: 1
        sees_actions: false
        spread_penalty: 0
        normalize_observations: false
        learning_rate: 1e-5
        weight_penalty: 0
        pairs: 60_000
        batch_size: 1
        snippet_lengths: [30, 100]
        snippet_stride: 2
