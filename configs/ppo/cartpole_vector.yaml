# PPO on Gymnasium's vector CartPole, which steps 1,024 envs in one call.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-3
    learning_rate_schedule: linear
    epochs: 2
    batch_size: 1024
    recompute_advantages: false
    gamma: 0.99
    gae_lambda: 0.95
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: CartPole-v1
    env_kwargs: {vectorization_mode: vector_entry_point}
    num_envs: 1024
    chunk_steps: 32
run:
  total_steps: 1_000_000
  eval_every: 250_000
trainer:
  accelerator: cpu
