"""The machinery under every rule: vector lanes, the driver, compiling and caching, threads. Private."""
