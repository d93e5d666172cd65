"""What buses of smart servos share: a table of registers in each servo, read and written in groups."""
