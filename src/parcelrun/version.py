VERSION = "0.1.0"
FORMAT = 1  # of stored studies; see docs/format.md
