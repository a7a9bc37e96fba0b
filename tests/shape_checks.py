"""Check every annotation in levyjax at run time, by decorating its functions and classes as they are imported.

jaxtyping's own import hook does not run on Python 3.15.
"""

import ast
import sys
from importlib.machinery import PathFinder, SourceFileLoader

import beartype
import jaxtyping

_DECORATOR_NAME = "__check_shapes__"
_INPUT_ALIASES = {"ArrayInput", "ScalarInput", "IntegerInput", "ShapeInput"}


def _is_string(node, text):
    return isinstance(node, ast.Constant) and node.value == text


def _remove_validated_annotations(function):
    """Leave the parameters that `function` validates itself unchecked, so that tests see the library's own errors.

    Those have an input alias, or are passed with their name to a check, as in `check_instance("prior", prior, Prior)`.
    """
    calls = [node.args[:2] for node in ast.walk(function) if isinstance(node, ast.Call) and len(node.args) > 1]
    validated = {name.value for name, value in calls if isinstance(value, ast.Name) and _is_string(name, value.id)}
    for parameter in (*function.args.args, *function.args.kwonlyargs):
        names = {getattr(node, "id", None) for node in ast.walk(parameter)}
        if parameter.arg in validated or names & _INPUT_ALIASES:
            parameter.annotation = None


class _CheckingLoader(SourceFileLoader):
    def get_code(self, fullname):
        """Bypass the bytecode cache, which holds the undecorated module."""
        tree = ast.parse(self.get_source(fullname), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                _remove_validated_annotations(node)
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                # Innermost on a function, whose other decorators hide its annotations; outermost on a dataclass.
                index = len(node.decorator_list) if isinstance(node, ast.FunctionDef) else 0
                node.decorator_list.insert(index, ast.copy_location(ast.Name(_DECORATOR_NAME, ast.Load()), node))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        setattr(module, _DECORATOR_NAME, jaxtyping.jaxtyped(typechecker=beartype.beartype))
        super().exec_module(module)


class _CheckingFinder(PathFinder):
    @classmethod
    def find_spec(cls, fullname, path=None, target=None):
        is_library = fullname.partition(".")[0] == "levyjax" and not fullname.startswith("levyjax.pipeline")
        spec = super().find_spec(fullname, path, target) if is_library else None
        if spec is not None:
            spec.loader = _CheckingLoader(fullname, spec.origin)
        return spec


assert "levyjax" not in sys.modules, "levyjax was imported before its shape checks were installed."
sys.meta_path.insert(0, _CheckingFinder)
