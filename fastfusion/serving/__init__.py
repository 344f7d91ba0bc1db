"""Scorers, their use from compiled code, and warming up. Private."""
