"""Translation between an env's spaces and flat vectors."""
