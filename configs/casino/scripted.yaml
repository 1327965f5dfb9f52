# Two scripts negotiate, and the rules score them. It needs no model, download or key.
environment: casino
engine: inline
tasks: {limit: 50}
policies:
  threshold: {agent: threshold}
  conceder: {agent: conceder}
pairings: all
