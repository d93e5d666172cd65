"""Named variants of the training settings, each trained on the same seeds and compared."""
