"""Walk a function's syntax tree, and write LLVM IR for it. Every call is inlined."""

import ast
import builtins
import functools
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from unibayes_native.compiler.codegen.ir import INT, Function, Value
from unibayes_native.compiler.codegen.reductions import across_lanes
from unibayes_native.loops.intrinsics import lanes
from unibayes_native.loops.operators import FUNCTIONS, binary, draw
from unibayes_native.loops.values import (
    LANES,
    Element,
    Generator,
    Lanes,
    Variable,
    as_value,
    truth,
)


def inline(code: Function, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Write a call of the function, and give its result."""
    return _Call(code, function, arguments).run()


@functools.cache
def _definition(function: Callable[..., Any]) -> ast.FunctionDef:
    lines, first = inspect.getsourcelines(function)
    (definition,) = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _assigned(node: ast.AST) -> list[str]:
    names = (x for x in ast.walk(node) if isinstance(x, ast.Name))
    return list(dict.fromkeys(x.id for x in names if isinstance(x.ctx, ast.Store)))


class _Call:
    def __init__(self, code: Function, function: Callable[..., Any], arguments: Sequence) -> None:
        self._code, self._function, self._tree = code, function, _definition(function)
        changing = _assigned(self._tree)
        self._locals = {
            name.arg: Variable(code, x) if name.arg in changing else x
            for name, x in zip(self._tree.args.args, arguments, strict=True)
        }
        self._exit = code.label()
        self._breaks: list[str] = []
        self._tail: Value | None = None
        """The mask of the last turn of a loop over `lanes`."""

    def run(self) -> Any:
        self._block(self._tree.body)
        self._code.jump(self._exit)
        return self._locals["return"].get() if "return" in self._locals else None

    # Statements

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except Exception as error:
                error.add_note(f"In {self._function.__name__}, line {statement.lineno}.")
                raise

    def _statement(self, node: ast.stmt) -> None:
        code = self._code
        match node:
            case ast.Expr(value):
                self._value(value)
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AugAssign(target, op, value):
                change = self._value(value)
                if isinstance(target, ast.Name) and self._tail is not None:
                    change = self._tail.choose(change, 0)
                self._assign(target, binary(code, op, self._value(target), change))
            case ast.If(test, body, orelse):
                self._either(
                    self._value(test), lambda: self._block(body), lambda: self._block(orelse)
                )
            case ast.While(test, body, []):
                self._repeat(lambda: self._value(test), lambda: self._block(body))
            case ast.For(target, ast.Call(ast.Name() as over, bounds), body, []):
                loops: dict[Any, Any] = {range: self._over_range, lanes: self._over_lanes}
                each = loops[self._value(over)]
                each(target, body, *(as_value(code, self._value(x), INT) for x in bounds))
            case ast.For(target, ast.Tuple(members), body, []):
                self._breaks.append(code.label())
                for member in members:
                    self._assign(target, self._value(member))
                    self._block(body)
                code.jump(self._breaks.pop())
            case ast.Break():
                code.jump(self._breaks[-1], then=code.label())
            case ast.Return(value):
                if value:
                    self._set("return", self._value(value))
                code.jump(self._exit, then=code.label())
            case _:
                raise SyntaxError(f"A compiled loop cannot hold: {ast.unparse(node)}")

    def _assign(self, target: ast.expr, x: Any) -> None:
        match target:
            case ast.Name(name):
                self._set(name, x)
            case ast.Tuple(members):
                for member, part in zip(members, x, strict=True):
                    self._assign(member, part)
            case ast.Subscript():
                self._place(target).set(x)
            case _:
                raise SyntaxError(f"A compiled loop cannot assign to {ast.unparse(target)}.")

    def _set(self, name: str, x: Any) -> None:
        if name in self._locals:
            self._locals[name].set(x)
        else:
            self._locals[name] = Variable(self._code, x)

    def _either(self, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> None:
        code = self._code
        first, second, done = code.label(), code.label(), code.label()
        code.branch(truth(code, test), first, second, then=first)
        yes()
        code.jump(done, then=second)
        no()
        code.jump(done)

    def _repeat(self, test: Callable[[], Any], body: Callable[[], None]) -> None:
        code = self._code
        head, inside, done = code.label(), code.label(), code.label()
        code.jump(head)
        code.branch(truth(code, test()), inside, done, then=inside)
        self._breaks.append(done)
        body()
        code.jump(head, then=self._breaks.pop())

    def _over_range(self, target: ast.expr, body: list[ast.stmt], *bounds: Value) -> None:
        counter = Variable(self._code, bounds[0] if len(bounds) == 2 else 0)

        def turn() -> None:
            self._assign(target, counter.get())
            counter.set(counter.get() + 1)
            self._block(body)

        self._repeat(lambda: counter.get() < bounds[-1], turn)

    def _over_lanes(self, target: Any, body: list[ast.stmt], stop: Value) -> None:
        """Whole vectors, then a masked one. A sum is kept in each lane, and gathered at the end."""
        code, outer = self._code, self._locals
        added = [x.target for x in body if isinstance(x, ast.AugAssign)]
        sums = {
            x.id: Variable(code, code.constant(0.0, width=LANES))
            for x in added
            if isinstance(x, ast.Name)
        }

        def turn(start: Value, mask: Value | None) -> None:
            self._locals, self._tail = outer | sums | {target.id: Lanes(start, mask)}, mask
            self._block(body)

        whole = stop & -LANES
        with code.loop(whole, LANES) as start:
            turn(start, None)
        numbers = code.vector([code.constant(i, INT) for i in range(LANES)])
        mask = numbers < (stop - whole).splat(LANES)
        self._either(whole < stop, lambda: turn(whole, mask), lambda: None)
        self._locals, self._tail = outer, None
        for name, partial in sums.items():
            self._set(name, outer[name].get() + across_lanes(Value.__add__, partial.get()))

    # Expressions

    def _value(self, node: ast.expr | None) -> Any:
        code = self._code
        match node:
            case None:
                return None
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                x = ChainMap(self._locals, self._function.__globals__, vars(builtins))[name]
                return x.get() if isinstance(x, Variable) else x
            case ast.Attribute(owner, name):
                return getattr(self._value(owner), name)
            case ast.Tuple(members):
                return tuple(map(self._value, members))
            case ast.Slice(start, stop, None):
                return slice(self._value(start), self._value(stop))
            case ast.Subscript():
                x = self._place(node)
                return x.get() if isinstance(x, Element) else x
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return binary(code, op, self._value(a), self._value(b))
            case ast.UnaryOp(ast.USub(), operand):
                return binary(code, ast.Mult(), -1, self._value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return ~truth(code, self._value(operand))
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.And), operands)
            case ast.IfExp(test, yes, no):
                return self._conditional(test, yes, no)
            case ast.Call(function, arguments, []):
                return self._call(function, [self._value(x) for x in arguments])
        raise SyntaxError(f"A compiled loop cannot hold: {ast.unparse(node)}")

    def _place(self, node: ast.Subscript) -> Any:
        owner, index = self._value(node.value), self._value(node.slice)
        if isinstance(owner, tuple):
            return owner[index]
        return owner.at(index if isinstance(index, tuple) else (index,))

    def _short_circuit(self, needs_all: bool, operands: list[ast.expr]) -> Value:
        code, (first, *rest) = self._code, operands
        result = Variable(code, truth(code, self._value(first)))
        if rest:
            is_open = result.get() if needs_all else ~result.get()
            self._either(
                is_open, lambda: result.set(self._short_circuit(needs_all, rest)), lambda: None
            )
        return result.get()

    def _conditional(self, test: ast.expr, yes: ast.expr, no: ast.expr) -> Any:
        name = f"result of {self._code.label()}"
        self._either(
            self._value(test),
            lambda: self._set(name, self._value(yes)),
            lambda: self._set(name, self._value(no)),
        )
        return self._locals.pop(name).get()

    def _call(self, node: ast.expr, arguments: list) -> Any:
        if isinstance(node, ast.Attribute) and isinstance(
            rng := self._value(node.value), Generator
        ):
            return draw(self._code, rng, node.attr, *arguments)
        function = self._value(node)
        if function in FUNCTIONS:
            return FUNCTIONS[function](self._code, *arguments)
        return inline(self._code, function, arguments)
