"""T-REX: a reward that is learned from rankings."""
