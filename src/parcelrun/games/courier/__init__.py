"""Courier, the built-in game."""
