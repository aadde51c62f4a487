"""Quadrupeds and bipeds, from a robot's file to a task in which it follows velocity commands."""
