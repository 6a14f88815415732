"""Copy the project to a new directory, rewritten to run on Python 3.12 without being installed.

    python tools/backport.py OUTPUT_DIRECTORY
    cd OUTPUT_DIRECTORY && PYTHONPATH=$PWD/src python3.12 -m pytest

The copy is for testing on a machine whose Python cannot be upgraded. Comments are lost, and line numbers change.
"""

import argparse
import ast
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[1]
COPIED_DIRECTORIES = "src", "tests", "benchmarks", "examples"
TARGET_VERSION = 3, 12

# Imported instead of `copy`, whose `replace` is new in Python 3.13.
_COPY_MODULE_SOURCE = """
import dataclasses
from copy import copy, deepcopy

import attrs

def replace(value, /, **changes):
    if dataclasses.is_dataclass(value):
        return dataclasses.replace(value, **changes)
    return attrs.evolve(value, **changes) if attrs.has(type(value)) else value._replace(**changes)
"""
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_SCOPES = *_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef


def backport_source(source: str) -> str:
    """Rewrite one module. `ast.unparse` itself adds the parentheses to `except A, B`."""
    module = _SyntaxRewriter().visit(ast.parse(source))
    _defer_lazy_imports(module)
    _quote_annotations(module, frozenset())
    result = ast.unparse(ast.fix_missing_locations(module)) + "\n"
    ast.parse(result, feature_version=TARGET_VERSION)  # Raises SyntaxError for syntax that has no rule here.
    return result


def backport_project(output_directory: Path) -> None:
    output_directory.mkdir(parents=True)
    for name in COPIED_DIRECTORIES:
        shutil.copytree(PROJECT_ROOT / name, output_directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in output_directory.rglob("*.py"):
        try:
            path.write_text(backport_source(path.read_text("utf-8")), "utf-8")
        except SyntaxError as error:
            raise SystemExit(f"Cannot backport {path}: {error.msg}") from error
    shutil.copy(PROJECT_ROOT / "pyproject.toml", output_directory)
    (output_directory / "src" / "_copy_backport.py").write_text(_COPY_MODULE_SOURCE)
    # `importlib.metadata.version` finds a .dist-info directory anywhere on sys.path.
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    name, version = project["name"], project["version"]
    (metadata_directory := output_directory / "src" / f"{name}-{version}.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def _defer_lazy_imports(module: ast.Module) -> None:
    """Move the lazy imports into a module `__getattr__`, and rewrite each use of `name` as `_this_module.name`.

    They stay lazy, so optional dependencies, import cycles and start-up time behave as in the original.
    """
    lazy_imports = [statement for statement in module.body if getattr(statement, "is_lazy", False)]
    if not lazy_imports:
        return
    statements_by_name = defaultdict(list)
    for statement in lazy_imports:
        for alias in statement.names:
            single_import = type(statement)(**vars(statement) | {"names": [alias], "is_lazy": 0})
            statements_by_name[alias.asname or alias.name.partition(".")[0]].append(ast.unparse(single_import))
    _LazyNameRewriter(set(statements_by_name)).visit(module)
    lines = ["_this_module = __import__('sys').modules[__name__]", "def __getattr__(_name):"]
    lines.append(f"    global {', '.join(statements_by_name)}")
    for name, statements in statements_by_name.items():
        lines.append(f"    if _name == {name!r}: {'; '.join(statements)}; return {name}")
    lines.append("    raise AttributeError(f'module {__name__!r} has no attribute {_name!r}')")
    first_index = module.body.index(lazy_imports[0])
    module.body = [statement for statement in module.body if statement not in lazy_imports]
    module.body[first_index:first_index] = ast.parse("\n".join(lines)).body


class _LazyNameRewriter(ast.NodeTransformer):
    def __init__(self, lazy_names: set[str]) -> None:
        self._lazy_names = lazy_names

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in self._lazy_names:
            return ast.Attribute(ast.Name("_this_module"), node.id)
        if isinstance(node, _FUNCTIONS + _COMPREHENSIONS):
            return _LazyNameRewriter(self._lazy_names - set(_find_local_names(node))).generic_visit(node)
        return self.generic_visit(node)


def _find_local_names(scope: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
        if not isinstance(node, _SCOPES):
            yield from _find_local_names(node)


def _quote_annotations(node: ast.AST, enclosing_locals: frozenset[str]) -> None:
    """Defer annotations by quoting them, except those that use a local variable of an enclosing function.

    pydantic, cyclopts, FastAPI and beartype evaluate a quoted annotation in the module's globals, which lack such
    variables. That rules out `from __future__ import annotations`.
    """
    for field in ("annotation", "returns"):
        if (annotation := getattr(node, field, None)) and not isinstance(annotation, ast.Constant):
            names = {child.id for child in ast.walk(annotation) if isinstance(child, ast.Name)}
            if names.isdisjoint(enclosing_locals):
                setattr(node, field, ast.Constant(ast.unparse(annotation)))
    body_locals = enclosing_locals.union(_find_local_names(node)) if isinstance(node, _FUNCTIONS) else enclosing_locals
    for child in ast.iter_child_nodes(node):
        _quote_annotations(child, body_locals if isinstance(child, ast.stmt) else enclosing_locals)


class _SyntaxRewriter(ast.NodeTransformer):
    """Replaces `map(strict=)`, `copy.replace`, `compression`, starred comprehensions and type parameter defaults."""

    def visit(self, node: ast.AST) -> ast.AST:
        match node := self.generic_visit(node):
            case ast.Call(func=ast.Name(id="map"), args=[function, *iterables], keywords=[_] as keywords):
                starmap = ast.parse("__import__('itertools').starmap", mode="eval").body
                return ast.Call(starmap, [function, ast.Call(ast.Name("zip"), iterables, keywords)])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() if isinstance(node.elt, ast.Starred):
                node.generators.append(ast.comprehension(ast.Name("_item", ast.Store()), node.elt.value, [], 0))
                node.elt = ast.Name("_item")
            case ast.DictComp(value=None):
                items = ast.Call(ast.Attribute(ast.Call(ast.Name("dict"), [node.key]), "items"))
                node.key, node.value = ast.Name("_key"), ast.Name("_value")
                node.generators.append(ast.comprehension(ast.Tuple([node.key, node.value]), items, [], 0))
            case ast.ImportFrom(module="copy", names=aliases) if any(alias.name == "replace" for alias in aliases):
                node.module = "_copy_backport"
            case ast.ImportFrom(module="compression"):
                node.module = "backports"  # The package backports.zstd.
            case ast.TypeVar() | ast.ParamSpec() | ast.TypeVarTuple():
                node.default_value = None
        return node


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, help="must not exist")
    output_directory = parser.parse_args().output_directory
    if output_directory.exists():
        parser.error(f"{output_directory} already exists.")
    backport_project(output_directory)
