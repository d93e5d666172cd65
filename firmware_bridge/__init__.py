"""Wire protocols, the serial link, drivers, and the device side of each protocol."""
