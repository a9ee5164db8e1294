"""From the text of a formula to its terms.

formulaic knows the algebra of `+ - * / : ^`. It has no `(x | g)`, so those are cut out and each
side is parsed alone. Names that Python could not read are first replaced by plain aliases.
"""

import ast
import functools
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from unibayes.errors import ModelError

SMOOTHS = ("s", "gp")
FACTORS = ("C", "factor")
_ADDITIONS = ("trials", "weights", "cens")
_LONGEST = 100_000
_TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`(?P<quoted>[^`]+)`"""
    r"""|(?P<word>(?:\w|[^\x00-\x7f\s])+)|(?P<power>\^)"""
)
_ALIAS = re.compile(r"_column_([0-9a-f]+)_")


@dataclass(frozen=True)
class Variable:
    """A column, or Python code that computes something from columns."""

    code: str
    is_column: bool

    @property
    def name(self) -> str:
        """As it was written, but without the options of a factor."""
        if self.function in FACTORS and self.arguments:
            return f"{self.function}({self.arguments[0].name})"
        return unaliased(self.code)

    @functools.cached_property
    def tree(self) -> ast.expr:
        return ast.Name(self.code) if self.is_column else ast.parse(self.code, mode="eval").body

    @property
    def function(self) -> str | None:
        """The name of the function that it calls last, if it ends in a call."""
        return getattr(getattr(self.tree, "func", None), "id", None)

    @property
    def arguments(self) -> list["Variable"]:
        return [Variable.of(node) for node in getattr(self.tree, "args", [])]

    @property
    def keywords(self) -> dict[str, "Variable"]:
        return {x.arg: Variable.of(x.value) for x in getattr(self.tree, "keywords", [])}

    @classmethod
    def of(cls, node: ast.expr) -> "Variable":
        return cls(ast.unparse(node), isinstance(node, ast.Name))


Term = tuple[Variable, ...]
"""A product of variables. The intercept is the empty one."""


@dataclass(frozen=True)
class Varying:
    """`(terms | group)`."""

    terms: list[Term]
    group: Term
    correlated: bool


@dataclass
class Terms:
    """The right side of a formula."""

    fixed: list[Term] = field(default_factory=list)
    varying: list[Varying] = field(default_factory=list)
    smooths: list[Variable] = field(default_factory=list)
    offsets: list[Variable] = field(default_factory=list)


def column(name: str) -> Variable:
    """The column of this name, whatever the name holds."""
    return Variable(f"_column_{name.encode().hex()}_", True)


def name_of_term(term: Term) -> str:
    return ":".join(variable.name for variable in term) or "Intercept"


def unaliased(code: str) -> str:
    return _ALIAS.sub(lambda match: bytes.fromhex(match[1]).decode(), code)


def parse(text: str) -> tuple[Variable | None, dict[str, Variable], Terms]:
    """The outcome, if there is one; what follows its bar, as `trials(n)`; and the right side."""
    from formulaic.errors import FormulaicError

    if not isinstance(text, str) or len(text) > _LONGEST:
        raise ModelError(f"A formula is text, such as 'y ~ x', of at most {_LONGEST:,} characters.")
    code = _TOKEN.sub(_aliased, text).strip()
    try:
        tildes = [place for place, depth, token in _marks(code) if token == "~" and not depth]
        if len(tildes) != 1:
            raise ModelError("it needs one `~`, as in 'y ~ x'")
        return *_left_side(code[: tildes[0]]), _right_side(code[tildes[0] + 1 :])
    except (FormulaicError, SyntaxError, ModelError, RecursionError) as error:
        cause = unaliased(str(getattr(error, "msg", error)).split("\n")[0]).rstrip(".")
        raise ModelError(f"The formula {text!r} cannot be read: {cause}.") from None


def _aliased(match: re.Match[str]) -> str:
    if match["power"]:
        return "**"
    word = match["word"]
    # Python would normalise such a word, and formulaic would split it at a combining mark.
    if word and not (re.fullmatch(r"\w+", word) and unicodedata.is_normalized("NFKC", word)):
        return column(word).code
    return column(match["quoted"]).code if match["quoted"] else match[0]


def _marks(code: str) -> list[tuple[int, int, str]]:
    """The place, depth and character of each bracket, bar and tilde that is not Python's."""
    from formulaic.parser.algos import tokenize

    marks, depth = [], 0
    for token in tokenize(code):
        if token.token == ".":
            raise ModelError("`.` for all other columns is not supported, so name them")
        if token.kind.value in ("context", "operator"):
            for place in range(token.source_start, token.source_end + 1):
                depth -= code[place] == ")"
                if code[place] in "()|~":
                    marks.append((place, depth, code[place]))
                depth += code[place] == "("
    if depth:
        raise ModelError("its brackets do not match")
    return marks


def _left_side(code: str) -> tuple[Variable | None, dict[str, Variable]]:
    if not code.strip():
        return None, {}
    bar = next((place for place, depth, token in _marks(code) if token == "|"), len(code))
    outcomes = _algebra(code[:bar], intercept=False)
    if len(outcomes) != 1 or len(outcomes[0]) != 1:
        raise ModelError("it needs one outcome. Put arithmetic inside I(), as in 'I(a / b) ~ x'")
    additions = {}
    for variable, *rest in _algebra(code[bar + 1 :], intercept=False):
        if rest or variable.function not in _ADDITIONS or len(variable.arguments) != 1:
            raise ModelError("only trials(n), weights(w) and cens(c) may follow the outcome's bar")
        additions[str(variable.function)] = variable.arguments[0]
    return outcomes[0][0], additions


def _right_side(code: str) -> Terms:
    code, groups = _without_groups(code)
    terms = Terms()
    for term in _algebra(code, intercept=True):
        special = [x for x in term if x.code in groups or x.function in (*SMOOTHS, "offset")]
        if special and len(term) > 1:
            raise ModelError(
                "a varying effect, a smooth or an offset cannot be part of an interaction. For a "
                "smooth that differs by group, write s(x, by=g)"
            )
        if not special:
            terms.fixed.append(term)
        elif term[0].code in groups:
            terms.varying += groups[term[0].code]
        elif not term[0].arguments or (term[0].function == "offset" and term[0].arguments[1:]):
            raise ModelError(f"{term[0].name} has the wrong number of predictors")
        else:
            (terms.offsets if term[0].function == "offset" else terms.smooths).append(term[0])
    return terms


def _without_groups(code: str) -> tuple[str, dict[str, list[Varying]]]:
    """The code with a name in the place of each `(terms | groups)`, and what each stands for."""
    groups: dict[str, list[Varying]] = {}
    while bars := [mark for mark in _marks(code) if mark[2] == "|"]:
        marks, (bar, depth, _) = _marks(code), bars[0]
        if not depth:
            raise ModelError("a varying effect needs brackets, as in (1 + x | g)")
        start = max(at for at, level, _ in marks if at < bar and level < depth)
        end = min(at for at, level, _ in marks if at > bar and level < depth)
        correlated = code[bar + 1] != "|"
        left, right = code[start + 1 : bar], code[bar + 1 + (not correlated) : end]
        if any(token == "|" for _, _, token in _marks(right)):
            raise ModelError("a varying effect has one bar, or two together")
        terms, factors = _algebra(left, intercept=True), _algebra(right, intercept=False)
        is_special = any(x.function in (*SMOOTHS, "offset", "mi") for t in terms for x in t)
        if not terms or not factors or not all(factors) or is_special:
            raise ModelError(f"({left}|{right}) needs plain terms before the bar, and groups after")
        groups[name := f"_group_{len(groups)}_"] = [Varying(terms, g, correlated) for g in factors]
        code = f"{code[:start]} {name} {code[end + 1 :]}"
    return code, groups


def _algebra(code: str, intercept: bool) -> list[Term]:
    from formulaic.parser import DefaultFormulaParser

    parsed: Any = DefaultFormulaParser(include_intercept=intercept).get_terms(code.strip())
    terms = []
    for term in parsed.root:
        factors = [x for x in term.factors if x.expr != "1"]
        if any(x.eval_method.value == "literal" for x in factors):
            raise ModelError("a number cannot be part of a term. Put arithmetic inside I()")
        terms.append(tuple(Variable(x.expr, x.eval_method.value == "lookup") for x in factors))
    return terms
