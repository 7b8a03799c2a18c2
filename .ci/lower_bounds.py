"""Print pip constraints that hold each of ecmsg's dependencies at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
tested = [*project["dependencies"], *extras["analysis"], *extras["cluster"], *extras["hardware"]]
for requirement in tested:
    name, sign, version = re.match(r"([\w.-]+)(?:\[.*\])?([>=]=|<)([\d.]+)", requirement).groups()
    if sign != "<":
        print(f"{name}=={version}")
