"""Choosing a rule: comparing candidates, picking one, and describing an ensemble."""
