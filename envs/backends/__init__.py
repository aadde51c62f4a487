"""How envs are stepped: in a loop, in workers, or as one batch."""
