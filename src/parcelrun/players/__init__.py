"""Scripted stand-ins for a model. They know Courier's art and wording, never its world."""
