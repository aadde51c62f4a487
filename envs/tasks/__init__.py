"""What the built-in envs are: their dynamics, rewards and terminations."""
