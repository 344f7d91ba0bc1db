"""MkDocs hooks that add the pages which are not kept in docs/: the repository's front pages, and the reference."""

import importlib
import inspect
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import fastfusion as ff

ROOT = Path(__file__).parents[1]
FRONT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
MODULES = ("convert", "datasets", "io", "plot", "sklearn", "reference")


def methods_of(thing: object) -> list[str]:
    """A class's other attributes are its parameters' defaults, which its docstring covers."""
    members = vars(thing).items() if inspect.isclass(thing) else ()
    is_method = inspect.isroutine, inspect.isdatadescriptor
    return [name for name, member in members if name[0] != "_" and any(test(member) for test in is_method)]


def entries(module: str, names: list[str], heading_level: int = 2) -> str:
    text = ""
    for name in names:
        methods = methods_of(getattr(importlib.import_module(module), name))
        text += f"::: {module}.{name}\n    options: {{heading_level: {heading_level}, members: {methods}}}\n\n"
    return text


def common_options() -> str:
    """The part of its docstring that every rule shares, as a list."""
    section = str(inspect.getdoc(ff.mean)).partition("Other Parameters\n----------------\n")[2].partition("\n\n")[0]
    return re.sub(r"^(\w+) : (.*)", r"- **`\1`** (\2).", section, flags=re.MULTILINE)


def reference_pages() -> dict[str, str]:
    functions = [name for name in ff.__all__ if inspect.isfunction(getattr(ff, name))]
    classes = [name for name in ff.__all__ if inspect.isclass(getattr(ff, name))]
    modules = "# Other modules\n\n"
    for name in MODULES:
        module = importlib.import_module(f"fastfusion.{name}")
        modules += f"## {module.__name__}\n\n{inspect.getdoc(module)}\n\n{entries(module.__name__, module.__all__, 3)}"
    return {
        "reference/functions.md": f"# Functions\n\nEvery rule takes these.\n\n{common_options()}\n\n"
        + entries("fastfusion", functions),
        "reference/classes.md": "# Classes\n\nEvery combiner has the methods of [`Combiner`][fastfusion.Combiner].\n\n"
        + entries("fastfusion", classes),
        "reference/modules.md": modules,
    }


def restore_private_paths() -> None:
    """Public names claim their public module, for pickles. mkdocstrings must know where they are defined."""
    stub = (ROOT / "fastfusion" / "__init__.pyi").read_text("utf-8")
    for module, name in re.findall(r"^from \.([a-z]\S+) import (\w+)", stub, re.MULTILINE):
        getattr(ff, name).__module__ = f"fastfusion.{module}"
    adapters = importlib.import_module("fastfusion.sklearn")
    for name in adapters.__all__:
        getattr(adapters, name).__module__ = getattr(adapters, name).__init__.__module__


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = reference_pages()
    restore_private_paths()
    for name, page in FRONT_PAGES.items():
        # On the site these pages lie beside the others, and not one folder above them.
        pages[page] = re.sub(r"\]\(docs/", "](", (ROOT / name).read_text("utf-8"))
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files
