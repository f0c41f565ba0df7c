"""The study's typed settings."""
