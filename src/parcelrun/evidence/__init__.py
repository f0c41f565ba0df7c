"""Event types, the trace, frames on disk and checksums."""
