"""Print pip constraints that hold each of ecmsg's dependencies at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["cluster"], *extras["hardware"]):
    name, version = re.match(r"([\w.-]+)(?:\[.*\])?[>=]=([\d.]+)", requirement).groups()
    print(f"{name}=={version}")
