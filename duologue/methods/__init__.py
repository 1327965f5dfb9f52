"""The published methods. Each is one package, which only `duologue.registry` names."""
