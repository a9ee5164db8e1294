"""A variable of a formula: a column, or code on columns, read from R's spelling into Python's.

A name that Python could not read is replaced by an alias, so no name is ever run as code.
"""

import ast
import functools
import keyword
import re
import unicodedata
from dataclasses import dataclass, field

TENSORS = ("te", "t2")
SMOOTHS = ("s", "gp", *TENSORS)
SPECIALS = (*SMOOTHS, "offset", "mi", "mo")
"""What declares unknowns or changes the model, and so is no plain function of columns."""
FACTORS = ("C", "factor", "as.factor", "ordered", "relevel")

TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`(?P<quoted>[^`]+)`"""
    r"""|(?P<number>[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)"""
    r"""|(?P<word>(?:\w|[^\x00-\x7f\s])(?:[\w.]|[^\x00-\x7f\s])*)"""
    r"""|%in%|%/%|%%|\*\*|\|\||&&|!=|\S"""
)
_ALIAS = re.compile(r"_column_((?:[0-9a-f]{2})*)_")
_IS_ASSIGNED = re.compile(r"\s*=(?!=)")
_KEYWORDS = ("and", "or", "not", "in", "is", "if", "else", "True", "False", "None")
# As in R, and unlike in Python, & and | bind less tightly than comparisons.
_OPERATORS = {"^": "**", "%%": "%", "%/%": "//", "%in%": " in ", "!": " not ", "{": "I(", "}": ")"}
_OPERATORS |= {"&": " and ", "&&": " and ", "|": " or ", "||": " or "}


@dataclass(frozen=True)
class Variable:
    """Two are equal if they differ only in spacing and quoting."""

    code: str
    written: str = field(default="", compare=False)

    @classmethod
    def read(cls, text: str) -> "Variable":
        tree = ast.parse(TOKEN.sub(_as_python, text).strip(), mode="eval")
        return cls(ast.unparse(tree), re.sub(r"\s*\n\s*", " ", text).replace("`", ""))

    @property
    def name(self) -> str:
        """As it was written, but without the options of a factor."""
        if self.function in FACTORS and self.arguments:
            return f"{self.function}({self.arguments[0].name})"
        return self.written or unaliased(self.code)

    @functools.cached_property
    def tree(self) -> ast.expr:
        return ast.parse(self.code, mode="eval").body

    @property
    def function(self) -> str | None:
        """The name of the function that it calls last, if it ends in a call."""
        return unaliased(ast.unparse(self.tree.func)) if isinstance(self.tree, ast.Call) else None

    @property
    def arguments(self) -> list["Variable"]:
        return [Variable(ast.unparse(node)) for node in getattr(self.tree, "args", [])]

    @property
    def keywords(self) -> dict[str, "Variable"]:
        return {x.arg: Variable(ast.unparse(x.value)) for x in getattr(self.tree, "keywords", [])}


Term = tuple[Variable, ...]
"""A product of variables. The intercept is the empty one."""


def column(name: str) -> Variable:
    """The column of this name, whatever the name holds."""
    return Variable(name if _is_plain(name) else f"_column_{name.encode().hex()}_")


def name_of_term(term: Term) -> str:
    return ":".join(variable.name for variable in term) or "Intercept"


def unaliased(code: str) -> str:
    return _ALIAS.sub(lambda match: bytes.fromhex(match[1]).decode(), code)


def _is_plain(name: str) -> bool:
    is_name = name.isidentifier() and not keyword.iskeyword(name) and not _ALIAS.search(name)
    return is_name and unicodedata.is_normalized("NFKC", name)  # Python would normalise it.


def _as_python(token: re.Match[str]) -> str:
    word = token["word"]
    if word and _IS_ASSIGNED.match(token.string, token.end()):  # An argument, such as na.rm.
        return word.replace(".", "_")
    if token["quoted"] or (word and word not in _KEYWORDS):
        # Whether a.b is R's name or Python's attribute is settled once there is a table.
        is_readable = word and all(map(_is_plain, word.split(".")))
        return word if is_readable else column(token["quoted"] or word).code
    return _OPERATORS.get(token[0], token[0])
