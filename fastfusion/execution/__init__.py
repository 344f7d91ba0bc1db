"""Prepare a call, run it, and raise what it reports. Private."""
