"""Questions about an ensemble and its model: which members are needed, and which of them caused a prediction."""
