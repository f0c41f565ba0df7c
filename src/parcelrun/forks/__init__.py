"""Forks: studies that play on from one step of another study's trial."""
