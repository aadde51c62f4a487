# IQL, at a tiny size. tests/support/swings.npz has ten episodes of random torques in this env.
model:
  class_path: rollforge.IQL
  init_args:
    batch_size: 8
    hidden_sizes: [8]
data:
  class_path: rollforge.OfflineDataModule
  init_args:
    env_id: Pendulum-v1
    env_kwargs:
      max_episode_steps: 10
    chunk_steps: 10
