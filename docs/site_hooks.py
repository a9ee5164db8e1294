"""Bring the pages at the repository's top, and the examples into the site that MkDocs builds."""

import re
from pathlib import Path

from markdown import Extension
from markdown.preprocessors import Preprocessor
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


class Doctests(Extension, Preprocessor):
    """Show a docstring's example as code. Markdown would take it for a quotation."""

    def extendMarkdown(self, md):
        md.preprocessors.register(self, "doctests", 40)

    def run(self, lines):
        text = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", "\n".join(lines), flags=re.M)
        return text.split("\n")


@event_priority(100)  # Before mkdocstrings copies the list.
def on_config(config):
    config.markdown_extensions.append(Doctests())


def on_files(files, config):
    examples = sorted(path.relative_to(ROOT) for path in (ROOT / "examples").rglob("*.py"))
    pages = {"index.md": _text("README.md")}
    pages |= {f"{name.lower()}.md": _text(f"{name}.md") for name in ("CONTRIBUTING", "CHANGELOG")}
    pages["examples/index.md"] = "# Examples\n\n" + "".join(
        f"- [{path.stem}]({path.stem}.md)\n" for path in examples if len(path.parts) == 2
    )
    for path in examples:
        pages[path.with_suffix(".md").as_posix()] = f"# {path.name}\n\n```python\n{_text(path)}```"
    pages["LICENSE"] = _text("LICENSE")
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    """Links are written for the repository, where the manual is a folder beside the examples."""
    markdown = re.sub(r"\]\((?:\.\./)?(examples/[^)]+)\.py\)", r"](\1.md)", markdown)
    for old, new in (
        ("docs/", ""),
        ("examples)", "examples/index.md)"),
        ("CONTRIBUTING", "contributing"),
        ("CHANGELOG", "changelog"),
    ):
        markdown = markdown.replace(f"]({old}", f"]({new}")
    return markdown


def _text(path):
    return (ROOT / path).read_text("utf-8")
