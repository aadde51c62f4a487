"""Any quadruped, from its MJCF file to a task in which it follows velocity commands."""
