"""A digest of a function together with all that it uses: helpers, constants, containers and objects."""

import ast
import copyreg
import dis
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from evalcore._util.code_syntax import names_in, source_digest, syntax_of
from evalcore.protocol import digest

MAX_VALUES = 2_000_000
MAX_FILE_BYTES = 2**28
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_CONSTRUCTORS = ("__init__", "__post_init__")
_WRITES = ("add", "append", "extend", "setdefault", "update", "write")
# A progress bar or an open log decides no verdict.
_ONLY_REPORT = ("logging", "tqdm")


class _OpaqueError(Exception):
    """A value whose content cannot be read."""


class CodeDigest:
    """Reads a user's code whole, and a library's functions by their names.

    Attributes:
        opaque: The types of the values that could not be read, such as a client with an open connection.
    """

    def __init__(self, function: Any) -> None:
        self.opaque: list[str] = []
        plain = inspect.unwrap(function.func if isinstance(function, partial) else function)
        self._home = plain.__module__ if isinstance(plain, FunctionType) else None
        self._done: dict[int, tuple[object, str]] = {}  # The value is kept so that its id stays its own.
        self._count = 0
        self.value = digest(self._used(function))

    def _used(self, value: Any) -> str:
        """A value that the user's own code holds. What cannot be read counts by its type alone."""
        try:
            return self._of(value)
        except (_OpaqueError, RecursionError):
            self.opaque.append(type(value).__name__)
            return f"opaque {type(value).__name__}"

    def _of(self, value: Any) -> str:
        self._count += 1
        if self._count > MAX_VALUES:
            raise _OpaqueError
        if value is None or type(value) in (str, int, float, bool, complex):
            return ascii(value)
        if id(value) not in self._done:
            self._done[id(value)] = value, "itself"
            try:
                self._done[id(value)] = value, digest("\n".join(self._parts(value)))
            except BaseException:
                del self._done[id(value)]
                raise
        return self._done[id(value)][1]

    def _parts(self, value: Any) -> Iterable[str]:
        kind = type(value)
        if kind in (bytes, bytearray):
            return [digest(value)]
        if kind in (list, tuple):
            return ["sequence", *map(self._of, value)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self._of, value))]
        if kind is dict:
            return ["dict", *sorted(f"{self._of(key)}:{self._of(item)}" for key, item in value.items())]
        if isinstance(value, PurePath):
            return [_file_digest(Path(value))]
        if _package(kind.__module__) in _ONLY_REPORT or value is sys.stdout or value is sys.stderr:
            return []
        if _package(kind.__module__) == "pandas" and hasattr(value, "to_dict"):
            return [self._of(value.to_dict("split") if value.ndim > 1 else list(value.items()))]
        return self._code(value) or self._object(value)

    def _code(self, value: Any) -> Iterable[str] | None:
        if isinstance(value, ModuleType):
            return [value.__name__ if self._is_library(value.__name__) else "module"]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return [value.__name__, self._used(value.__func__), self._used(value.__self__)]
        if isinstance(value, property):
            return [self._of(value.fget)]
        if isinstance(value, cached_property):
            return [self._of(value.func)]
        if inner := inspect.getattr_static(value, "__wrapped__", None) and value.__wrapped__:
            return [self._of(inner)]
        return None

    def _function(self, function: FunctionType) -> Iterator[str]:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        known = {name: _contents(cell) for name, cell in cells}
        if self._is_library(function.__globals__.get("__name__")):
            # A decorator's own state, such as its count of retries, says nothing of what it wraps.
            inner = getattr(function, "__wrapped__", None)
            yield _name(function) if inner is None else self._of(inner)
            yield from map(self._of, known.values() if inner is None else ())
            return
        names = names_in(code)
        known = {name: function.__globals__[name] for name in _globals(code, function)} | known
        yield source_digest(code)
        self.opaque += self._unseen_inputs(code)
        left_out, looped_over = _bookkeeping([function]), _looped_over(code)
        attributes = {name: item for name, item in vars(function).items() if name in names - left_out}
        yield self._used([function.__defaults__, function.__kwdefaults__, attributes])
        for name in sorted(known.keys() - left_out):
            yield f"{name}={self._used(known[name])}"
            if name in looped_over and isinstance(rules := known[name], dict):  # The first to fit may win.
                yield self._used(list(rules))
            yield from self._attributes(known[name], names, set())

    def _unseen_inputs(self, code: CodeType) -> Iterator[str]:
        """What it reads only once it runs."""
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME" and not self._is_library(step.argval, imported=False):
                yield f"the module {step.argval}"
            elif (
                step.opname.startswith("LOAD_")
                and step.argval in ("environ", "getenv")
                and "CONST" not in step.opname
            ):
                yield "the environment"
            elif step.opname == "LOAD_GLOBAL" and step.argval == "open":
                yield "a file that it opens"
            elif isinstance(step.argval, CodeType):
                yield from self._unseen_inputs(step.argval)

    def _attributes(self, module: object, names: set[str], seen: set[int]) -> Iterator[str]:
        """What a function may read from a module of the user's, as in `settings.LIMIT`."""
        if (
            isinstance(module, ModuleType)
            and not self._is_library(module.__name__)
            and id(module) not in seen
        ):
            for name in sorted(names & vars(module).keys()):
                yield f".{name}={self._used(vars(module)[name])}"
                yield from self._attributes(vars(module)[name], names, seen | {id(module)})

    def _class(self, kind: type) -> Iterator[str]:
        if self._is_library(kind.__module__):
            yield _name(kind)
            return
        left_out = _bookkeeping(_methods(kind))
        for name, member in sorted(vars(kind).items()):
            written = isinstance(member, FunctionType) and not member.__code__.co_filename.startswith("<str")
            # Python and its libraries add members of their own, which change with their versions.
            if name not in left_out and (written or not _is_machinery(name, member)):
                yield f"{name}={self._used(member)}"
        yield from map(self._of, kind.__bases__)

    def _object(self, value: Any) -> Iterator[str]:
        kind = type(value)
        if hasattr(kind, "__array__") and hasattr(kind, "dtype"):
            yield from self._array(value)
        elif not self._is_library(kind.__module__) and not isinstance(value, Iterable) and _is_plain(kind):
            left_out = _bookkeeping(_methods(kind))
            yield self._of(kind)
            for name, item in sorted(vars(value).items()):
                if name not in left_out:
                    yield f"{name}={self._used(item)}"
        else:
            # What pickle would save of an object is all that it is.
            try:
                reduce = copyreg.dispatch_table.get(kind)
                reduced = reduce(value) if reduce else value.__reduce_ex__(4)
            except Exception as error:  # A library refuses in its own way.
                raise _OpaqueError from error
            for part in [reduced] if isinstance(reduced, str) else reduced:
                yield self._of(list(part) if isinstance(part, Iterator) else part)

    def _array(self, array: Any) -> Iterator[str]:
        import numpy as np

        yield str(array.dtype)
        if hasattr(array, "detach"):  # NumPy lacks some of torch's types, and a GPU's memory.
            array = array.detach().cpu()
            array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
        try:
            plain = np.ascontiguousarray(array)
        except Exception as error:
            raise _OpaqueError from error
        yield str(plain.shape)
        yield self._of(plain.tolist()) if plain.dtype.hasobject else digest(plain.tobytes())

    def _is_library(self, module: str | None, *, imported: bool = True) -> bool:
        if module is None or module == self._home:
            return False
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        if not imported and _package(module) and _package(module) not in sys.modules:
            file = Path(getattr(importlib.util.find_spec(_package(module)), "origin", None) or "")
        elif not imported:
            file = Path(getattr(sys.modules.get(_package(module)), "__file__", None) or "")
        return (
            _package(module) == "evalcore"
            or bool(_LIBRARY_FOLDERS.intersection(file.parts))
            or file.is_relative_to(sysconfig.get_path("stdlib"))
            or _package(module) in sys.builtin_module_names
        )


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _name(defined: Any) -> str:
    """Libraries move things between their own modules."""
    return f"{_package(defined.__module__)}.{defined.__qualname__}"


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _globals(code: CodeType, function: FunctionType) -> set[str]:
    """The global names that it reads. An attribute that has a global's name is not one of them."""

    read = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    inner = (_globals(constant, function) for constant in code.co_consts if isinstance(constant, CodeType))
    return (read & function.__globals__.keys()).union(*inner) - {"__name__", "__file__"}


def _is_plain(kind: type) -> bool:
    """Whether its instances keep all their state in `__dict__`."""
    return all("__dict__" in dir(base) and not vars(base).get("__slots__") for base in kind.__mro__[:-1])


def _is_machinery(name: str, member: object) -> bool:
    added = name.startswith("__") or name == "_abc_impl" or (name[0] == name[-1] == "_")
    return added or inspect.ismemberdescriptor(member)


def _methods(kind: type) -> list[FunctionType]:
    members: Mapping[str, object] = {k: v for base in reversed(kind.__mro__) for k, v in vars(base).items()}
    return [
        member
        for name, member in members.items()
        if isinstance(member, FunctionType) and name not in _CONSTRUCTORS
    ]


def _file_digest(path: Path) -> str:
    """A file counts by what it holds, and never by its place."""
    try:
        if path.is_dir() or path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise _OpaqueError
        return digest(path.read_bytes())
    except OSError as error:
        raise _OpaqueError from error


def _bookkeeping(functions: Iterable[FunctionType]) -> set[str]:
    """The names of counters, logs and caches, which change as the code runs and do not define it.

    Each function that mentions one writes to it, and reads it at most by a key that it computes.
    """
    kept: set[str] = set()
    used: set[str] = set()
    for function in functions:
        if (tree := syntax_of(function.__code__)) is None:
            used |= names_in(function.__code__)
            continue
        parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        uses: dict[str, set[str]] = {}
        for node in parents:
            if isinstance(node, ast.Name | ast.Attribute):
                name = node.id if isinstance(node, ast.Name) else node.attr
                uses.setdefault(name, set()).add(_use(node, parents[node]))
        for name, ways in uses.items():
            (kept if "write" in ways and "read" not in ways else used).add(name)
    return kept - used


def _looped_over(code: CodeType) -> set[str]:
    tree = syntax_of(code)
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.For | ast.comprehension)) if tree else ()
    return {node.id for loop in loops for node in ast.walk(loop.iter) if isinstance(node, ast.Name)}


def _use(node: ast.Name | ast.Attribute, parent: ast.AST) -> str:
    if isinstance(node.ctx, ast.Store):
        return "write"
    if isinstance(parent, ast.Subscript) and parent.value is node:
        if isinstance(parent.ctx, ast.Store):
            return "write"
        return "read" if isinstance(parent.slice, ast.Constant) else "look up"
    if isinstance(parent, ast.Attribute):
        return "write" if parent.attr in _WRITES else "look up" if parent.attr == "get" else "read"
    is_searched = isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.In | ast.NotIn)
    return "look up" if is_searched and parent.left is not node else "read"  # type: ignore[attr-defined]
