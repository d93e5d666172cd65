"""A log as one page of figures and tables."""
