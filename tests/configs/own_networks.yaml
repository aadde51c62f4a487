# SAC with a user's encoder and body, at a tiny size.
model:
  init_args:
    batch_size: 16
    hidden_sizes: [16]
    updates_per_step: 0.5
    actor:
      inputs: [camera, arm]
      encoders:
        camera: eye.Eye
      body:
        class_path: own_algorithms.Body
        init_args:
          normalize: true
    critic:
      inputs: [arm, true_state]
data:
  init_args:
    warmup_steps: 40
    chunk_steps: 10
    capacity: 1000
    env_id: toy_envs:Robot-v0
run:
  threads: 1
