"""The PyBullet plant, the environments built on it, and the serial emulator."""
