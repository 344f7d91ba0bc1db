"""From the first rows of the tables to a `FileSpec` for each."""
