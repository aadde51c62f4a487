# A tiny reward model that a teacher's answers train.
data:
  init_args:
    env_kwargs:
      max_episode_steps: 10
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
