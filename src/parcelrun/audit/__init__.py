"""Verification, replay and the publication bundle."""
