"""Edited-memory questions."""
