"""The viewer, annotation and play pages, served on loopback."""
