"""Ranked episodes: recording them, reading them, and cutting them into snippets."""
