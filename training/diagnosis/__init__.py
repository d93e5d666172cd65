"""Finding out why a run does not learn."""
