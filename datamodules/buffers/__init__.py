"""Stores of past experience."""
