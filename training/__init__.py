"""The run engine: from a config to a trained run folder."""
