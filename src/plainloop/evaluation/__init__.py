"""Testing an agent on cases whose answers can be checked."""
