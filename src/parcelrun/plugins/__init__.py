"""What Parcelrun gives a user's own code, and what it keeps that code from."""
