"""Creating, freezing, checking and running a study."""
