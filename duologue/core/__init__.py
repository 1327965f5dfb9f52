"""The vocabulary that all else is written in: tasks, episodes, units, questions and calls."""
