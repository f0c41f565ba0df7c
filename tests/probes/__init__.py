"""The chance bound, fact tracing and probes."""
