"""From a box of motors to a robot that may run: find them, calibrate them, and examine the link."""
