"""SOTOPIA: two characters with private goals talk, and a judge scores them."""
