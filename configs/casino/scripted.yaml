# Needs no model, download or key: two scripted negotiators play CaSiNo, scored by rule.
environment: casino
engine: inline
tasks: {limit: 50}
policies:
  threshold: {agent: threshold}
  conceder: {agent: conceder}
pairings: all
