# PPO with an LSTM on a POPGym task, in which the suit of an earlier card must be named.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 3e-3
    epochs: 4
    batch_size: 256
    gamma: 0.5
    gae_lambda: 0.8
    recompute_advantages: false
    sequence_steps: 16
    hidden_sizes: [64]
    actor: {memory: lstm, memory_size: 64}
    entropy_weight: 0
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: popgym:popgym-RepeatPreviousEasy-v0
    num_envs: 16
    chunk_steps: 64
    num_eval_envs: 50
run:
  total_steps: 40_960
  eval_every: 20_480
  eval_episodes: 100
trainer:
  accelerator: cpu
