"""The ODrive ASCII protocol, for firmware 0.5 and 0.6."""
