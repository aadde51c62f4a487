# Tiny sizes for a preset with hindsight.
model:
  init_args:
    batch_size: 8
    hidden_sizes: [8]
data:
  init_args:
    num_envs: 2
    chunk_steps: 5
    capacity: 40
    num_eval_envs: 3
run:
  threads: 1
