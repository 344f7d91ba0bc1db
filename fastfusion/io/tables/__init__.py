"""From bytes to a table: one reader for each format."""
