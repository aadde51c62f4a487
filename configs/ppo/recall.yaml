# PPO with a GRU, on a cue that it must remember for 8 steps.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-3
    epochs: 4
    batch_size: 256
    entropy_weight: 0.01
    hidden_sizes: [32]
    actor: {memory: gru, memory_size: 32}
    gamma: 0.99
    gae_lambda: 0.95
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: rollforge/Recall-v0
    num_envs: 32
    chunk_steps: 32
    num_eval_envs: 100
run:
  total_steps: 15_000
  eval_every: 5_000
  eval_episodes: 100
trainer:
  accelerator: cpu
