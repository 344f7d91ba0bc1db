"""The steps that a tile goes through, from load to sink, and the driver that runs them."""
