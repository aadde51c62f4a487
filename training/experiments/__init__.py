"""Many runs at once: sweeps, searches and the launchers of their jobs."""
