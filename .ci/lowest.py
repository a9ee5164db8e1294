"""Print the lowest versions that pyproject.toml allows, as constraints for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
for requirement in project["dependencies"]:
    name, _, rest = requirement.partition(">=")
    versions, semicolon, marker = rest.partition(";")
    print(f"{name.partition('[')[0]}=={versions.partition(',')[0]}{semicolon}{marker}")
