"""The games, their oracles and the console that plays them. No agent may import this."""
