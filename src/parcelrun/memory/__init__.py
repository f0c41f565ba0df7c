"""The MemoryPolicy protocol, one file per policy."""
