"""Runtime checks of the jaxtyping shape annotations, for tests only.

jaxtyping's own import hook raises a TypeError on Python 3.15, so the functions are wrapped after the import.
"""

import inspect
import sys
from functools import wraps
from importlib import import_module

from beartype import beartype
from jaxtyping import jaxtyped

# An annotation may name a size up to this one literally. It may not contain arithmetic.
MAX_LITERAL_SIZE = 4


def describe_value(value, sizes):
    """Everything in `value` that a check depends on. Larger sizes are numbered in `sizes`, as only equality matters."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        shape = (size if size <= MAX_LITERAL_SIZE else sizes.setdefault(size, ~len(sizes)) for size in value.shape)
        return type(value), value.dtype, *shape
    if type(value) in (tuple, list):
        return type(value), *(describe_value(item, sizes) for item in value)
    if type(value) is dict:
        return dict, *((key, describe_value(item, sizes)) for key, item in value.items())
    return value if isinstance(value, str) else type(value)


def add_shape_checks(function):
    """Check each distinct description of arguments and result once. Checking every call slows a fit by a third."""
    checked, valid_results = jaxtyped(function, typechecker=beartype), {}

    @wraps(function)
    def call_with_checks(*args, **kwargs):
        sizes = {}
        key = describe_value((args, kwargs), sizes)
        is_new = key not in valid_results
        result = (checked if is_new else function)(*args, **kwargs)
        description = describe_value(result, sizes)
        if not is_new and description not in valid_results[key]:
            jaxtyped(wraps(function)(lambda *_, **__: result), typechecker=beartype)(*args, **kwargs)
        valid_results.setdefault(key, set()).add(description)
        return result

    return call_with_checks


def install_shape_checks(module_names):
    """Wrap every function and method of these modules, and rebind the names that other modules have imported."""
    wrappers = {}
    for module in map(import_module, module_names):
        classes = [value for value in vars(module).values() if inspect.isclass(value)]
        for owner in (module, *(cls for cls in classes if cls.__module__ == module.__name__)):
            for name, value in list(vars(owner).items()):
                if (
                    inspect.isfunction(value)
                    and value.__code__.co_filename == module.__file__
                    and "annotate" not in name
                ):
                    wrappers[value] = add_shape_checks(value)
                    setattr(owner, name, wrappers[value])
    for module in [module for name, module in sys.modules.items() if name.startswith("graphtide.")]:
        for name, value in list(vars(module).items()):
            if inspect.isfunction(value) and value in wrappers:
                setattr(module, name, wrappers[value])
