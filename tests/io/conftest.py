from file_fixtures import _in_an_empty_folder, command, either_parser, read, save, small_blocks  # noqa: F401
