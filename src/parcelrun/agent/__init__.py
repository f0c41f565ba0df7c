"""Prompt building and the reply contract."""
