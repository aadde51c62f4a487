"""Our strategy, checkpoint format and logger, at Lightning's plug-in points."""
