"""Vector envs behind one NumPy interface. Imports neither torch nor the rest of rollforge."""
