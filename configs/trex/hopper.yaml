# T-REX on Hopper: PPO on a reward learned from a half-trained demonstrator, and from rankings of its own clips.
seed_everything: 1
model:
  class_path: rollforge.PPO
  init_args:
    learning_rate: 6e-4
    learning_rate_schedule: linear
    gamma: 0.993
    gae_lambda: 0.97
    batch_size: 128
    entropy_weight: 0.004  # without it, some seeds settle for standing still
    epochs: 10
data:
  class_path: rollforge.RolloutDataModule
  init_args:
    env_id: Hopper-v5
    num_envs: 16
    chunk_steps: 128
run:
  total_steps: 1e6  # a policy that has learned to dive or to stand needs the second half to get out of that
  eval_every: 100_000
trainer:
  accelerator: cpu
  callbacks:
    - class_path: rollforge.RankedReward
      init_args:
        demonstrations:
          source: checkpoints
          demonstrator:
            model: {init_args: {gamma: 0.99, entropy_weight: 0.003}}  # a patient one often stands still
            # Without its noise, a policy that has learned nothing may stand still, which earns 1,000.
            run: {total_steps: 1e6, stop_return: 900, eval_every: 4_096, eval_episodes: 3, eval_stochastic: true}
          stride: 4_096
          episodes: 4
        offset: 3  # Hopper can end its own episodes, so staying alive must pay
        ordered_starts: false  # a hopper gathers speed, so ordered starts would teach that without any ranking
        # A freer reward begins by paying for the demonstrator's posture. The policy learns to stand still,
        # and stays there even after the teacher has ranked that low.
        snippet_lengths: [2, 10]
        snippet_stride: 1
        normalize_observations: false
        weight_penalty: 0.07
        activation: silu
        learning_rate: 3e-3
        pairs: 19_200
        # With both of these at their defaults, a policy can get stuck at its first dive.
        sees_actions: false
        spread_penalty: 0
        teacher: TrueReturnTeacher
        queries:
          labels: 300
          every: 65_536
          clip_steps: 50
