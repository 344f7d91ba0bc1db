from file_fixtures import _in_an_empty_folder, command, read, save, small_blocks  # noqa: F401
