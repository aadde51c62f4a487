# PPO with a GRU, on a pendulum whose velocity is hidden.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-3
    learning_rate_schedule: linear
    epochs: 8
    batch_size: 400
    gamma: 0.97
    gae_lambda: 0.9
    entropy_weight: 0.01
    recompute_advantages: false
    normalize_values: false  # with so few minibatches, the critic would lag behind the scale
    reward_scale: 0.03
    sequence_steps: 8
    hidden_sizes: [64]
    actor: {memory: gru, memory_size: 32}
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/PendulumAngle-v0
    num_envs: 16
    chunk_steps: 200  # whole episodes, so that each rollout has both swinging up and balancing
    num_eval_envs: 50
run:
  total_steps: 400_000
  eval_every: 100_000
  eval_episodes: 50
trainer:
  accelerator: cpu
