"""From the text of a formula to its terms.

formulaic knows the algebra of `+ - * / : ^`. It is shown only that algebra: each variable is
first cut out and given a symbol, and so is each `(x | g)`, whose two sides are parsed alone.
"""

import ast
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unibayes.blocks.formula.variable import SMOOTHS, SPECIALS, TOKEN, Term, Variable, column
from unibayes.errors import ModelError

_ADDITIONS = {
    "trials": ("trials",),
    "weights": ("weights",),
    "cens": ("cens", "y2"),
    "se": ("se", "sigma"),
    "trunc": ("lb", "ub"),
}
"""What may follow the outcome's bar, and the arguments of each."""
_LONGEST = 100_000
_SYMBOL = re.compile(r"_\d+_")
_BARS = ("|", "||")
_DEPTHS = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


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


class Parsed(NamedTuple):
    outcome: Variable | None
    additions: dict[str, Variable]
    """What the left side says of the outcome, by the names of the arguments in `_ADDITIONS`."""
    terms: Terms
    has_dot: bool


def parse(text: str, others: Sequence[str] = (".",)) -> Parsed:
    """Read a formula, in which `.` stands for the columns `others`."""
    from formulaic.errors import FormulaicError

    if not isinstance(text, str) or len(text) > _LONGEST:
        raise ModelError(f"A formula is text, such as 'y ~ x', of at most {_LONGEST:,} characters.")
    parser = _Parser()
    try:
        return parser.parse(text, others)
    except (FormulaicError, SyntaxError, ModelError, RecursionError) as error:
        cause = parser.spelt(str(getattr(error, "msg", error)).split("\n")[0]).rstrip(".")
        raise ModelError(f"The formula {text!r} cannot be read: {cause}.") from None


class _Parser:
    def __init__(self) -> None:
        self._symbols: dict[Variable, str] = {}
        self._variables: dict[str, Variable] = {}
        self._groups: dict[Variable, list[Varying]] = {}

    def parse(self, text: str, others: Sequence[str]) -> Parsed:
        tokens = self._skeleton(text)
        if tokens.count("~") != 1:
            raise ModelError("it needs one `~`, as in 'y ~ x'")
        left, right = _split(tokens, "~")
        rest = f"({' + '.join(self._symbol(column(name)) for name in others)})"
        terms = self._right_side([rest if token == "." else token for token in right])
        return Parsed(*self._left_side(left), terms, "." in right)

    def spelt(self, message: str) -> str:
        return _SYMBOL.sub(lambda x: self._variables.get(x[0], column(x[0])).name, message)

    def _symbol(self, variable: Variable) -> str:
        symbol = self._symbols.setdefault(variable, f"_{len(self._symbols)}_")
        self._variables.setdefault(symbol, variable)
        return symbol

    def _skeleton(self, text: str) -> list[str]:
        """The formula's own operators, brackets and numbers, and a symbol for each variable."""
        tokens = list(TOKEN.finditer(text))
        depths = [0, *itertools.accumulate(_DEPTHS.get(token[0], 0) for token in tokens)]
        if depths[-1] or min(depths) < 0:
            raise ModelError("its brackets do not match")
        skeleton, at = [], 0
        while at < len(tokens):
            first, start, at = tokens[at], at, at + 1
            if not (first["word"] or first["quoted"] or first[0] == "{"):
                skeleton.append("**" if first[0] == "^" else first[0])
                continue
            while at < len(tokens) and (
                depths[at] > depths[start] or tokens[at][0] in "([." or tokens[at - 1][0] == "."
            ):
                at += 1
            written = text[first.start() : tokens[at - 1].end()]
            skeleton.append(self._symbol(Variable.read(written)))
            if at < len(tokens) and tokens[at][0] in ("^", "**"):
                raise ModelError(f"a power of {written} must be inside I(), as in I({written}^2)")
        return skeleton

    def _left_side(self, tokens: list[str]) -> tuple[Variable | None, dict[str, Variable]]:
        if not tokens:
            return None, {}
        outcomes, after = _split(tokens, "|")
        if len(outcomes) != 1 or outcomes[0] not in self._variables:
            raise ModelError("it needs one outcome. Put arithmetic inside I(), as in I(a / b) ~ x")
        outcome, additions = self._variables[outcomes[0]], dict[str, Variable]()
        for call, *rest in self._algebra(after, intercept=False):
            names = _ADDITIONS.get(str(call.function), ())
            given = dict(zip(names, call.arguments, strict=False)) | call.keywords
            if rest or not given or given.keys() - names or call.arguments[len(names) :]:
                raise ModelError(
                    "only trials(n), weights(w), cens(c, y2), se(s, sigma=TRUE) and trunc(lb, ub) "
                    "may follow the outcome's bar"
                )
            additions |= given
        if outcome.function == "cbind" and len(outcome.arguments) == 2:
            outcome, failures = outcome.arguments
            additions["trials"] = _total(outcome, failures)
        elif outcome.function == "Surv":
            outcome, additions["event"] = _time_and_event(outcome)
        return outcome, additions

    def _right_side(self, tokens: list[str]) -> Terms:
        terms = Terms()
        for term in self._algebra(self._without_groups(tokens), intercept=True):
            if not any(x in self._groups or x.function in (*SMOOTHS, "offset") for x in term):
                terms.fixed.append(term)
            elif len(term) > 1:
                raise ModelError(
                    "a varying effect, a smooth or an offset cannot be part of an interaction. For "
                    "a smooth that differs by group, write s(x, by=g)"
                )
            elif (special := term[0]) in self._groups:
                terms.varying += self._groups[special]
            elif not special.arguments or (special.function == "offset" and special.arguments[1:]):
                raise ModelError(f"{special.name} has the wrong number of predictors")
            else:
                (terms.offsets if special.function == "offset" else terms.smooths).append(special)
        return terms

    def _without_groups(self, tokens: list[str]) -> list[str]:
        """The tokens with a symbol in the place of each `(terms | groups)`."""
        stack: list[list[str]] = [[]]
        for token in tokens:
            if token == "(":
                stack.append([])
            elif token != ")":
                stack[-1].append(token)
            else:
                inside = stack.pop()
                has_bar = any(x in _BARS for x in inside)
                stack[-1] += [self._varying(inside)] if has_bar else ["(", *inside, ")"]
        if any(token in _BARS for token in stack[0]):
            raise ModelError("a varying effect needs brackets, as in (1 + x | g)")
        return stack[0]

    def _varying(self, tokens: list[str]) -> str:
        bar, *more = (token for token in tokens if token in _BARS)
        if more:
            raise ModelError("a varying effect has one bar, or two together")
        left, right = _split(tokens, bar)
        terms, groups = self._algebra(left, intercept=True), self._algebra(right, intercept=False)
        variables = [x for term in terms + groups for x in term]
        is_special = any(x in self._groups or x.function in SPECIALS for x in variables)
        if not terms or not groups or not all(groups) or is_special:
            raise ModelError(
                f"({' '.join(tokens)}) needs plain terms before the bar, and groups after"
            )
        whole = column(self.spelt(f"({' '.join(tokens)})"))
        self._groups[whole] = [Varying(terms, group, bar == "|") for group in groups]
        return self._symbol(whole)

    def _algebra(self, tokens: list[str], intercept: bool) -> list[Term]:
        from formulaic.parser import DefaultFormulaParser

        parsed: Any = DefaultFormulaParser(include_intercept=intercept).get_terms(" ".join(tokens))
        terms = []
        for term in parsed.root:
            symbols = [factor.expr for factor in term.factors if factor.expr != "1"]
            if strays := [x for x in symbols if x not in self._variables]:
                raise ModelError(f"{strays[0]} cannot be part of a term. Put arithmetic inside I()")
            terms.append(tuple(self._variables[symbol] for symbol in symbols))
        # brms writes 0 + Intercept for an intercept that takes a prior as other coefficients do.
        named = (column("Intercept"),)
        return terms if () in terms else [() if term == named else term for term in terms]


def _split(tokens: list[str], separator: str) -> tuple[list[str], list[str]]:
    at = tokens.index(separator) if separator in tokens else len(tokens)
    return tokens[:at], tokens[at + 1 :]


def _time_and_event(call: Variable) -> tuple[Variable, Variable]:
    named = call.keywords
    is_right = named.pop("type", None) in (None, Variable("'right'"))
    free = [name for name in ("time", "event") if name not in named]
    given = dict(zip(free, call.arguments, strict=False)) | named
    if not is_right or given.keys() != {"time", "event"} or call.arguments[len(free) :]:
        raise ModelError(
            "Surv() takes a time and an event, for censoring on the right. Write y | cens(c, y2) "
            "for other censoring, and y | trunc(lb=start) for late entry"
        )
    return given["time"], given["event"]


def _total(successes: Variable, failures: Variable) -> Variable:
    """The trials of cbind(). Those of cbind(k, n - k) are n, which new rows have without k."""
    match failures.tree:
        case ast.BinOp(trials, ast.Sub(), taken) if ast.unparse(taken) == successes.code:
            return Variable(ast.unparse(trials))
    return Variable(ast.unparse(ast.BinOp(successes.tree, ast.Add(), failures.tree)))
