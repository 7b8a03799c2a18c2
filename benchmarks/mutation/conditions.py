"""Finding the conditions in source files, sampling them, and wrapping them in probes."""

import ast
import hashlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

_ATTACH = "from benchmarks.mutation.probe import attach as _attach; _probe = _attach({!r})"


class Condition(NamedTuple):
    path: Path
    function: str
    node: ast.expr
    namesake: int = 1

    @property
    def name(self):
        """Without the line's number, so that an edit nearby does not change the sample."""
        return f"{self.path} {self.function}: {ast.unparse(self.node)}"

    @property
    def key(self):
        return hashlib.sha256(f"{self.name} {self.namesake}".encode()).hexdigest()[:12]

    def __str__(self):
        return f"{self.path}:{self.node.lineno} {self.function}: {ast.unparse(self.node)}"


def _operands(test):
    """Yield what is left of a test when its `and`, `or` and `not` are taken apart."""
    match test:
        case ast.BoolOp(values=values):
            for value in values:
                yield from _operands(value)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield from _operands(operand)
        case ast.Constant():
            pass
        case _:
            yield test


def _tests(node):
    match node:
        case ast.If() | ast.IfExp() | ast.While():
            return [node.test]
        case ast.comprehension():
            return node.ifs
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return [node]
    return []


def find(path, tree):
    """Return the conditions inside the functions of a parsed file, each once."""
    found = {}
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef):
            for node in ast.walk(function):
                for test in _tests(node):
                    for operand in _operands(test):
                        found[operand] = Condition(path, function.name, operand)
    namesakes, numbered = Counter(), []
    for condition in found.values():
        namesakes[condition.name] += 1
        numbered.append(condition._replace(namesake=namesakes[condition.name]))
    return sorted(numbered, key=lambda condition: condition.node.lineno)


def sample(conditions, count, seed):
    """Return the numbers of those whose names hash lowest, so that most stay as code changes."""

    def rank(number):
        condition = conditions[number]
        return hashlib.sha256(f"{seed} {condition.name} {condition.namesake}".encode()).digest()

    return sorted(sorted(range(len(conditions)), key=rank)[:count])


class _Wrapper(ast.NodeTransformer):
    def __init__(self, numbers):
        self._numbers = numbers

    def visit(self, node):
        self.generic_visit(node)
        if node not in self._numbers:
            return node
        return ast.Call(ast.Name("_probe"), [ast.Constant(self._numbers[node]), node], [])


def with_probes(trees, conditions, table):
    """Return each affected file's new source. A condition's number is its place in the list."""
    numbers, sources = defaultdict(dict), {}
    for number, condition in enumerate(conditions):
        numbers[condition.path][condition.node] = number
    for path in numbers:
        tree = _Wrapper(numbers[path]).visit(trees[path])
        tree.body[1:1] = ast.parse(_ATTACH.format(str(table))).body  # After the docstring.
        sources[path] = ast.unparse(tree)
    return sources
