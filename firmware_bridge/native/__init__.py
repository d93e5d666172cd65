"""The protocol for people who build their own motor board. docs/buses/native.md specifies it."""
