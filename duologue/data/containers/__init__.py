"""Streaming readers for the file formats of SOTOPIA's records: JSON, CSV and Redis dumps."""
