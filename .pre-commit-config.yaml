# The checks that CI runs before the tests. They use the tools of the active environment: pip install -e ".[test,lint,docs]"
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: ruff check, language: system, types_or: [python, pyi]}
      - {id: ruff-format, name: ruff format, entry: ruff format, language: system, types_or: [python, pyi]}
      - {id: mypy, name: mypy, entry: mypy, language: system, files: ^fastfusion/, pass_filenames: false}
      - id: mkdocs
        name: mkdocs build
        entry: mkdocs build --strict --quiet
        language: system
        files: \.md$|^mkdocs\.yml$
        pass_filenames: false
