"""Pokémon FireRed and LeafGreen, US 1.0 and 1.1, played from the user's own ROM."""
