"""Learners, replay, evaluation and run folders."""
