"""The public surface as facts, one a line, spelled the same on every version of Python, click and msgspec.

Each type or value that an input accepts is a fact of its own, so that accepting more only adds lines. The type of an
output is one fact, since a reader breaks on a wider one.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
import msgspec

import bundlekit
from bundlekit._cli import main, output
from bundlekit._findings.codes import CODES
from bundlekit._task import trace_table

Facts = Iterator[str]

REQUIRES = ": requires only"
"""Followed by all that a caller must give. It is the one fact that may shrink, and the one that may not grow."""

_BUILT_BY_USERS = ("Document", "Limits")
_PROTOCOLS = ("__bool__", "__enter__", "__exit__")
_CLOSED_SETS = ("schema", "verdict", "status", "severity")
_CHECK = re.compile(r'(?:\b(?:Content)?Check|\bjudged|\.judge|\.skip)\(\s*"([a-z-]+)"')
_CHECK_TABLE = re.compile(r"^\w*CHECKS\b.* = \{([^}]*)\}", re.MULTILINE)
_VARIABLE = re.compile(r'"(BUNDLEKIT_(?!DEBUG)[A-Z_]+|SOURCE_DATE_EPOCH|NO_COLOR)"')


def surface(documents: Mapping[str, type]) -> set[str]:
    """`documents` are the JSON and TOML shapes, by name. The report is an output, and the others are inputs."""
    facts = {*library_facts(), *command_facts(), *code_facts(), *source_facts(Path(bundlekit.__file__).parent)}
    for name, shape in documents.items():
        facts.update((output_facts if shape is bundlekit.Report else input_facts)(f"json {name}", shape))
    return facts


def library_facts() -> Facts:
    yield f"python __version__: is {type(bundlekit.__version__).__name__}"
    for name in bundlekit.__all__:
        value = getattr(bundlekit, name)
        yield from (_class_facts if inspect.isclass(value) else _function_facts)(f"python {name}", value)
    for column in trace_table.SCHEMA:
        yield f"traces {column.name}: is {column.type}"


def _function_facts(subject: str, function: Any) -> Facts:
    signature = inspect.signature(function)
    yield f"{subject}: returns {_spelled(signature.return_annotation)}"
    yield from _parameter_facts(subject, [each for each in signature.parameters.values() if each.name != "self"])


def _parameter_facts(subject: str, parameters: list[inspect.Parameter]) -> Facts:
    yield _requires(subject, (each.name for each in parameters if each.default is each.empty))
    for position, parameter in enumerate(parameters):
        about = f"{subject}({parameter.name})"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{about}: at position {position}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{about}: by keyword"
        if parameter.default is not parameter.empty:
            yield f"{about}: defaults to {parameter.default!r}"
        yield from (f"{about}: accepts {_spelled(each)}" for each in _alternatives(parameter.annotation))


def _class_facts(subject: str, shape: type) -> Facts:
    yield f"{subject}: is a class"
    bases = (base for base in shape.__mro__[1:] if base is Exception or base.__name__ in bundlekit.__all__)
    yield from (f"{subject}: subclasses {base.__name__}" for base in bases)
    if issubclass(shape, msgspec.Struct):
        for field in msgspec.structs.fields(shape):
            yield f"{subject}.{field.name}: is {_outline(field.type)}"
    if shape.__name__ in _BUILT_BY_USERS:
        yield from _parameter_facts(subject, list(inspect.signature(shape).parameters.values()))
    for name, member in vars(shape).items():
        if name in _PROTOCOLS:
            yield f"{subject}: has {name}"
        elif isinstance(member, property) and member.fget and not name.startswith("_"):
            yield f"{subject}.{name}: is {_spelled(inspect.signature(member.fget).return_annotation)}"
        elif inspect.isfunction(member) and not name.startswith("_"):
            yield from _function_facts(f"{subject}.{name}", member)


def command_facts() -> Facts:
    context = click.Context(main.cli)
    yield from _command_facts("command bundlekit", main.cli)
    for name in main.cli.list_commands(context):
        if command := main.cli.get_command(context, name):
            yield from _command_facts(f"command {name}", command)
    endings = {"wrong usage": main.WRONG_USAGE, "could not run": main.COULD_NOT_RUN, "interrupted": main.INTERRUPTED}
    yield from (f"exit {name}: is {code}" for name, code in (output.EXIT_CODES | endings).items())


def _command_facts(subject: str, command: click.Command) -> Facts:
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    spelled: list[tuple[str, click.Parameter]] = [(f"#{position}", each) for position, each in enumerate(arguments)]
    spelled += [(name, each) for each in command.params if each not in arguments for name in each.opts]
    yield _requires(subject, (name for name, each in spelled if each.required and not re.fullmatch("-.", name)))
    for name, parameter in spelled:
        yield from (f"{subject} {name}: {trait}" for trait in _traits(parameter))


def _traits(parameter: click.Parameter) -> Facts:
    kind = parameter.type
    if isinstance(parameter, click.Option) and parameter.is_flag:
        yield "is a flag"
        return
    if isinstance(kind, click.Choice):
        yield from (f"accepts {choice!r}" for choice in kind.choices)
    elif isinstance(kind, click.IntRange):
        yield f"accepts integers from {kind.min}" + f" to {kind.max}" * (kind.max is not None)
    else:
        yield f"accepts {'text' if isinstance(kind, click.Path) else kind.name.removeprefix('parse_')}"
    if parameter.multiple or parameter.nargs == -1:
        yield "may repeat"
    if parameter.envvar:
        yield f"is read from {parameter.envvar}"
    # Releases of click differ in how they mark the lack of a default.
    if isinstance(parameter.default, str | int | float):
        yield f"defaults to {parameter.default!r}"


def code_facts() -> Facts:
    for code in CODES.values():
        yield f"code {code.code}: is {code.severity}" + ", incomplete" * code.incomplete


def source_facts(package: Path) -> Facts:
    """Check names and environment variables, which stand where they are used."""
    for file in package.rglob("*.py"):
        if "data" not in file.relative_to(package).parts:
            text = file.read_text(encoding="utf-8")
            tabled = re.findall(r'"([a-z-]+)":', "".join(_CHECK_TABLE.findall(text)))
            yield from (f"check {name}: exists" for name in (*_CHECK.findall(text), *tabled))
            yield from (f"variable {name}: exists" for name in _VARIABLE.findall(text))


def output_facts(path: str, annotation: Any) -> Facts:
    yield f"{path}: is {_outline(annotation)}"
    choices = _alternatives(annotation)
    values = sorted(_spelled(each) for each in choices if get_origin(each) is Literal)
    if path.rpartition(".")[2] in _CLOSED_SETS:
        yield f"{path}: is one of {', '.join(values)}"
    else:
        yield from (f"{path}: may be {value}" for value in values)
    for choice in choices:
        for field in _fields(choice):
            # msgspec leaves out an empty list, dict or set, but no other factory's value.
            has_factory = callable(field.default_factory) and field.default_factory not in (list, dict, set)
            if field.required or not choice.__struct_config__.omit_defaults or has_factory:
                yield f"{path}.{field.encode_name}: is always there"
            if field.name != field.encode_name:
                yield f"{path}.{field.encode_name}: is the attribute {field.name}"
        for step, inner in _children(choice):
            yield from output_facts(path + step, inner)


def input_facts(path: str, annotation: Any) -> Facts:
    for choice in _alternatives(annotation):
        yield f"{path}: accepts {_spelled(choice) if get_origin(choice) is Literal else _outline(choice)}"
        if fields := _fields(choice):
            yield _requires(path, (field.encode_name for field in fields if field.required))
        for field in fields:
            if isinstance(field.default, str | int | float):
                yield f"{path}.{field.encode_name}: defaults to {field.default!r}"
        for step, inner in _children(choice):
            yield from input_facts(path + step, inner)


def _requires(subject: str, names: Iterable[str]) -> str:
    return " ".join([subject + REQUIRES, *sorted(names)])


def _is_struct(annotation: Any) -> bool:
    return not get_origin(annotation) and inspect.isclass(annotation) and issubclass(annotation, msgspec.Struct)


def _fields(annotation: Any) -> tuple[msgspec.structs.FieldInfo, ...]:
    return msgspec.structs.fields(annotation) if _is_struct(annotation) else ()


def _children(annotation: Any) -> Iterator[tuple[str, Any]]:
    origin, inner = get_origin(annotation), get_args(annotation)
    yield from ((f".{field.encode_name}", field.type) for field in _fields(annotation))
    if origin is dict:
        yield from ((".(key)", inner[0]), (".*", inner[1]))
    elif origin is tuple and ... not in inner:
        yield from ((f"[{position}]", each) for position, each in enumerate(inner))
    elif origin in (list, tuple):
        yield "[]", inner[0]


def _alternatives(annotation: Any) -> list[Any]:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _alternatives(inner[0])
    if origin in (Union, UnionType):
        return [choice for each in inner for choice in _alternatives(each)]
    return [Literal[value] for value in inner] if origin is Literal else [annotation]


def _outline(annotation: Any) -> str:
    """The outermost type alone. The classes of a report's parts are not public, so they have no name here."""
    names = set()
    for choice in _alternatives(annotation):
        shape = type(get_args(choice)[0]) if get_origin(choice) is Literal else get_origin(choice) or choice
        names.add("object" if _is_struct(shape) and shape.__name__ not in bundlekit.__all__ else _spelled(shape))
    return " | ".join(sorted(names))


def _spelled(annotation: Any) -> str:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " | ".join(sorted(map(_spelled, inner)))
    if origin is Literal:
        return " | ".join(map(repr, inner))
    if origin or isinstance(annotation, list):
        return f"{origin.__name__ if origin else ''}[{', '.join(map(_spelled, inner or annotation))}]"
    return str(getattr(annotation, "__name__", annotation)).replace("NoneType", "None")
