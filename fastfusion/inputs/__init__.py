"""Everything that `profiles` may be, read into one form. Private."""
