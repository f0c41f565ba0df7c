"""mGBA's libretro core, driven one frame at a time."""
