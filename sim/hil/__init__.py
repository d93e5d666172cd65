"""The fault campaign: the production loop against the emulator, judged from the emulator's trace."""
