"""What fits share: labels, sums and solvers."""
