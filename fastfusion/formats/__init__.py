"""Models outside the process. Private."""
