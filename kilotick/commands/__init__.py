"""Each command parses its words, calls the Python API and shows the result. Imports wait until then."""
