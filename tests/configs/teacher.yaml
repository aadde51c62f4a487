# SAC on a reward that is learned from a teacher's answers, at a tiny size.
model:
  init_args:
    batch_size: 16
    hidden_sizes: [16]
    updates_per_step: 0.25
data:
  init_args:
    warmup_steps: 40
    chunk_steps: 10
    capacity: 1000
    env_kwargs:
      max_episode_steps: 10
run:
  threads: 1
trainer:
  callbacks:
  - class_path: rollforge.RankedReward
    init_args:
      teacher: rollforge.TrueReturnTeacher
      hidden_sizes: [8]
      queries:
        labels: 12
        per_round: 4
        every: 80
        clip_steps: 3
        candidates: 2
        updates_per_label: 1
