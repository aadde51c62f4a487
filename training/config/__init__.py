"""From presets, files, flags and checkpoints to one checked config."""
