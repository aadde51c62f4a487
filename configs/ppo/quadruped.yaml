# PPO on a quadruped that follows velocity commands: ours, or that of `--data.env_kwargs.model FILE`.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 1e-3
    learning_rate_schedule: linear
    epochs: 4
    batch_size: 512
    gamma: 0.97
    gae_lambda: 0.9
    max_grad_norm: 1.0
    recompute_advantages: false
    initial_log_std: -1.4
    hidden_sizes: [128, 128]
    activation: silu
    actor: {inputs: [sensors]}  # the critic also reads the group `privileged`
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/Quadruped-v0
    num_envs: 128
    chunk_steps: 24
    num_eval_envs: 48
run:
  total_steps: 998_400  # the last whole rollout within a million steps
  eval_every: 250_000
  eval_episodes: 48
trainer:
  accelerator: cpu
