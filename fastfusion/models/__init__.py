"""Rules that are fitted, saved and served. Private: the classes are exported by `fastfusion`."""
