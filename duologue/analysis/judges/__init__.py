"""Judge reliability: agreement with other judges, with itself, and with human ratings."""
