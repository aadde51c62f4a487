"""Models that are learned beside a policy: of the reward, of the world and of novelty."""
