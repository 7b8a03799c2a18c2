import re
from pathlib import Path

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "curves.md"


def test_the_manuals_examples_run():
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
