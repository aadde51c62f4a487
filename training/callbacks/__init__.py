"""A run's own callbacks: its budget, evaluation, logs and checkpoints."""
