"""DYNAMIXEL Protocol 2.0, for X-series servos."""
