"""Bring the pages at the repository's top, and the examples into the site that MkDocs builds."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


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
