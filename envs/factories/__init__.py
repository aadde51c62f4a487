"""One factory for each family of envs. Each says which envs it takes, and chooses their back end."""
