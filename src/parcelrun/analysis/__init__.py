"""Metrics, repeated routes, memory errors and statistics."""
