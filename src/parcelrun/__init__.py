"""Measure what memory does for a visual agent."""
