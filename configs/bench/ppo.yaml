# PPO at the settings that benchmarks/speed.py gives every library.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-4
    epochs: 10
    batch_size: 64
    hidden_sizes: [64, 64]
    activation: tanh
    normalize_observations: true
    max_grad_norm: 0.5
    recompute_advantages: false
    compile: true
    gamma: 0.99
    gae_lambda: 0.95
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 8
    chunk_steps: 256
run:
  total_steps: 102_400
  eval_every: null
  checkpoint_every: null
trainer:
  accelerator: cpu
