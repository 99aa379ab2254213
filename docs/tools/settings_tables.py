"""A Griffe extension: gives each configurable class a table of its settings and real defaults.

In the source a default may be a constant from elsewhere, or a call such as `falling_adam(...)`.
Importing it would need TensorFlow, so each is worked out here with stand-ins for the classes.
"""

import ast
import re

import griffe

NO_SETTINGS = ("_", "observation_spec", "action_spec")


class Shown:
    """Stands for a name, and a call of it for the text of that call."""

    def __init__(self, text, definition=None):
        self._text, self._definition = text, definition

    def __repr__(self):
        return self._text

    def __call__(self, **values):
        return Shown(f"{self}({', '.join(f'{name}={v!r}' for name, v in values.items())})")

    def __getattr__(self, name):
        return value_of(self._definition.members[name])


def default_object(cls, scope="", **values):
    return Shown(f"{scope}/{cls}".lstrip("/"))(**values)


def dataclass_field(default_factory):
    return default_factory if "(" in repr(default_factory) else default_factory()


STAND_INS = {
    "Default": default_object,
    "field": dataclass_field,
    "Unset": int,
    "REQUIRED": Shown("required"),
    "MISSING": Shown("required"),
    "flag": lambda words, metavar=None, default=None, **_: (words, default),
    "repeated": lambda words, metavar=None: (f"{words}; may be a list", ()),
    "int": int,
    "float": float,
}


class Names(dict):
    """A module's globals, each worked out when it is asked for."""

    def __init__(self, module):
        super().__init__(STAND_INS)
        self._module = module

    def __missing__(self, name):
        member = self._module.members[name]
        member = member.final_target if member.is_alias else member
        if member.is_attribute:
            return value_of(member)
        if member.is_class:
            return Shown(name, member)
        names = Names(member.module)
        exec(f"from __future__ import annotations\n{member.source}", names)
        return names[name]


def value_of(attribute):
    if attribute.value is None:
        return STAND_INS["REQUIRED"]
    return eval(ast.unparse(ast.parse(attribute.source).body[0].value), Names(attribute.module))


def is_decorated(cls, *names):
    return any(each.callable_path.endswith(names) for each in cls.decorators)


def fields_of(cls):
    return {
        name: member
        for base in reversed([cls, *cls.mro()])
        if is_decorated(base, ".configurable", ".dataclass")
        for name, member in base.members.items()
        if member.is_attribute and member.annotation and name not in NO_SETTINGS
        if re.match(rf"{name}:", member.source)
    }


def kind_of(member, checks):
    """Its annotation, with the limits in words."""

    def spelt_out(name):
        known = checks.members.get(name[0])
        return str(known.value) if isinstance(known, griffe.Attribute) else name[0]

    text = re.sub(r"\w+", spelt_out, str(member.annotation))
    text = re.sub(r"Annotated\[(\w+), Limit\('(.*?)', .*?\)\]", r"\1 \2", text)
    text = re.sub(r"\bAuto\b", "'auto'", text)
    text = re.sub(r"Literal\[(.*?)\]", r"\1", text)
    return text.replace(" | ", " or ").replace("[", r"\[")


def add_table(definition, heads, rows):
    lines = [f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)]
    before = definition.docstring.value if definition.docstring else ""
    text = "\n".join([before, "", *lines])
    definition.docstring = griffe.Docstring(text, parent=definition)


def describe(cls, checks):
    """Its methods are the loop's business, so the table takes the place of all its members."""
    fields, bases = fields_of(cls), cls.mro()
    shared = [each for each in bases if is_decorated(each, ".dataclass") and each.docstring]
    texts = [each.docstring.value for each in (cls, *shared) if each.docstring]
    cls.docstring = griffe.Docstring("\n\n".join(texts), parent=cls)
    rows = [
        (
            f"`{name}`",
            f"`{value_of(member)!r}`",
            f"{kind_of(member, checks)}. {member.docstring.value if member.docstring else ''}",
        )
        for name, member in fields.items()
    ]
    if rows:
        rows = [[" ".join(cell.split()).removesuffix(".") for cell in row] for row in rows]
        add_table(cls, ["Setting", "Default", "Takes"], rows)
    wanted = (each.members.get("loop_defaults") for each in (cls, *bases))
    if (member := next(filter(None, wanted), None)) and (loop := value_of(member)):
        rows = [(f"`{name}`", f"`{value!r}`") for name, value in loop.items()]
        add_table(cls, ["The loop's setting", "Default with this agent"], rows)


def describe_keywords(function, options):
    rows, members = [], fields_of(options)
    for name in ("lacks", *value_of(options.members.get("lacks", members["lacks"]))):
        members.pop(name)
    for name, member in members.items():
        words, default = value_of(member)
        words = (words % {"default": default}).replace("|", "&#124;")
        rows.append((f"`{name}`", f"`{default!r}`", words))
    add_table(function, ["Keyword", "Default", "Meaning"], rows)


def classes_in(module):
    for member in module.members.values():
        if not member.is_alias and member.is_module:
            yield from classes_in(member)
        elif not member.is_alias and member.is_class:
            yield member


class SettingsTables(griffe.Extension):
    def on_package(self, *, pkg, **_):
        # `__all__` is computed there, and lists the names that are imported for type checkers.
        pkg.exports = [name for name in pkg.imports if "rl_train" in pkg.imports[name]]
        pkg.exports = [name for name in pkg.exports if not name.startswith("_")]
        for name in pkg.exports:
            pkg.members[name].public = True
        # This one is wrapped by an assignment, which hides its signature.
        pkg.members["run_experiment"].target = pkg["run.api.run_experiment"]
        for parameter in pkg["run.public.train_eval"].parameters:
            if str(parameter.default) == "_AGENTS":
                parameter.default = "AGENTS_DEFAULT"
        for name in ("evaluate", "fit", "init", "update", "monitor"):
            options = pkg[f"logged.options.{name.title()}Options"]
            describe_keywords(pkg[f"logged.public.{name}"], options)
        configurable = [each for each in classes_in(pkg) if is_decorated(each, ".configurable")]
        for cls in configurable:
            describe(cls, pkg["configuration.checks"])
        bases = [base for cls in configurable for base in cls.mro()]
        for cls in (*configurable, *(each for each in bases if is_decorated(each, ".dataclass"))):
            cls.members.clear()
