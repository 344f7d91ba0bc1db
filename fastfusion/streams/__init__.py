"""Models that live in a stream: one that goes on learning, and one that watches the members. Private."""
