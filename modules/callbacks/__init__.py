"""Lightning callbacks: the services of a run, and the models that train beside a policy."""
