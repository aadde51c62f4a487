# `ppo/quadruped` on slopes, blocks and stairs, with a longer budget and more exploration.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 6e-4
    learning_rate_schedule: linear
    epochs: 4
    batch_size: 512
    gamma: 0.97
    gae_lambda: 0.9
    entropy_weight: 0.008  # without it, exploration ends long before the steps are mastered
    max_grad_norm: 1.0
    recompute_advantages: false
    initial_log_std: -1.4
    hidden_sizes: [128, 128]
    activation: silu
    actor: {inputs: [sensors]}  # the critic also reads the group `privileged`
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/Quadruped-v0
    env_kwargs: {terrain: rough}
    num_envs: 128
    chunk_steps: 24
    num_eval_envs: 48
run:
  total_steps: 4_608_000
  eval_every: 1_536_000
  eval_episodes: 48
trainer:
  accelerator: cpu
