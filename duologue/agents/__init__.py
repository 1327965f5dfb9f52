"""Whoever takes a seat: prompted policies, users' agent classes and people."""
