"""From a robot's logs to a better policy."""
