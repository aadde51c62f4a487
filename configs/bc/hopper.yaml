# Behaviour cloning on Hopper, from the best tenth of the demonstrations of trex/hopper.
seed_everything: 1
model:
  class_path: rollforge.BehaviorCloning
  init_args:
    demonstrations:
      source: checkpoints
      demonstrator:
        model:
          class_path: rollforge.PPO
          init_args:
            learning_rate: 6e-4
            learning_rate_schedule: linear
            gae_lambda: 0.97
            batch_size: 128
            entropy_weight: 0.003
        data: {init_args: {num_envs: 16, chunk_steps: 128}}
        # Without its noise, a policy that has learned nothing may stand still, which earns 1,000.
        run: {total_steps: 1e6, stop_return: 900, eval_every: 4_096, eval_episodes: 3, eval_stochastic: true}
      stride: 4_096
      episodes: 4
    best_share: 0.1
    learning_rate: 2e-3
    learning_rate_schedule: linear
data:
  class_path: rollforge.DatasetDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 4
    chunk_steps: 25
run:
  total_steps: 4_000
  eval_every: 2_000
  log_every: 500
trainer:
  accelerator: cpu
