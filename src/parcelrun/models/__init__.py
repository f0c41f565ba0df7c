"""The Model protocol, one file per provider, and money."""
