"""The MemorySystem protocol, one file per policy."""
