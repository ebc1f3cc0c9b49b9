"""Fills in the {{ … }} of the author's text.

The text may come from a stranger's site. So Jinja only parses it, and `_Evaluator` gives it its meaning.
That knows no loop, attribute or import, and calculates with floats, so it reads nothing and ends quickly.
"""

import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from dayzero.errors import DayzeroError, suggest
from dayzero.report.blocks import Part
from dayzero.report.export.outside_html import markdown_parser
from dayzero.wording import fixed

NO_RESULT = "[no valid result]"
MAX_EXPRESSIONS = 2000
_MAX_MESSAGES = 10
_MAX_DIGITS = 200
_MAX_TEXT_CHARACTERS = 2000
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_HOW_TO_QUOTE = "to show it as it is, put it in backticks or between {% raw %} and {% endraw %}"
_CODE_SPAN = re.compile(r"(?<![`\\])(`{1,10})(?!`).{1,2000}?(?<!`)\1(?!`)")
# A Unicode noncharacter. Inside code it is put into each of Jinja's delimiters, so that Jinja sees none.
DELIMITER_BREAK = "\ufdd0"


@dataclass(frozen=True)
class Number:
    value: float = math.nan
    """NaN where the study has no valid result, and so in all that is calculated from it."""
    decimals: int = 2
    rounded: bool = False
    """Whether the author chose the decimals. Otherwise a small number gets more, as it does in a table."""

    def __str__(self) -> str:
        if not math.isfinite(self.value):
            return NO_RESULT
        return f"{self.value:z.{self.decimals}f}" if self.rounded else fixed(self.value, self.decimals)


def _number(operand: object) -> Number:
    if not isinstance(operand, Number | int | float):
        raise DayzeroError("arithmetic needs numbers, such as the result of value()")
    return operand if isinstance(operand, Number) else Number(float(operand))


def absolute(operand: object) -> Number:
    number = _number(operand)
    return replace(number, value=abs(number.value))


def rounded(operand: object, decimals: object = 0) -> Number:
    places = _number(decimals).value
    if places not in range(-9, 10):
        raise DayzeroError("round takes a whole number of decimals, from -9 to 9")
    return Number(round(_number(operand).value, int(places)), max(int(places), 0), rounded=True)


_ARITHMETIC: dict[str, Callable[..., object]] = {"round": rounded, "abs": absolute}


def fill_in(text: str, file: str, functions: Mapping[str, Callable[..., object]]) -> list[Part]:
    """Evaluate the text. If a function raises DayzeroError, the file and the line are added to it."""
    evaluator = _Evaluator({**_ARITHMETIC, **functions})
    parts: list[Part] = [""]
    messages = []
    for node in _parse(text, file):
        try:
            if isinstance(node, nodes.TemplateData):
                parts[-1] = f"{parts[-1]}{as_words(node.data)}"
            elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Name):
                evaluator.variables[node.target.name] = evaluator.result(node.node)
            elif isinstance(result := evaluator.result(node), list):
                parts += [result, ""]
            else:
                parts[-1] = f"{parts[-1]}{as_words(result)}"
        except DayzeroError as error:
            messages.append(f"{file}, line {node.lineno}: {error}")
            if len(messages) == _MAX_MESSAGES or isinstance(node, nodes.Assign):
                break
    if messages:
        raise DayzeroError("\n".join(messages))
    return parts


def as_words(value: object) -> str:
    if isinstance(value, list | dict):
        raise DayzeroError("expected words in quotes, or a number")
    return str(value).replace(DELIMITER_BREAK, "")


def require_known(noun: str, name: object, known: Collection[str]) -> str:
    if str(name) not in known:
        fix = suggest(str(name), known) if known else "this study has none"
        raise DayzeroError(f"there is no {noun} {name or 'of that name'}; {fix}")
    return str(name)


def _limited(value: object) -> object:
    limit = _MAX_TEXT_CHARACTERS if isinstance(value, str) else _MAX_DIGITS
    if len(str(value)) > limit:
        raise DayzeroError(f"a value is longer than the limit of {limit:,} characters")
    return value


def _parse(text: str, file: str) -> list[nodes.Node]:
    """The pieces of text, the expressions and the statements, in order."""
    # Markdown's comments are the template's too, so that a part of the text can be switched off.
    environment = Environment(comment_start_string="<!--", comment_end_string="-->")
    try:
        template = environment.parse(with_code_protected(text))
    except TemplateSyntaxError as error:
        raise DayzeroError(f"{file}, line {error.lineno}: {error.message}; {_HOW_TO_QUOTE}") from None
    except (RecursionError, ValueError):
        raise DayzeroError(f"{file}: an expression is too long; split it with {{% set %}}") from None
    pieces: list[nodes.Node] = []
    for node in template.body:
        pieces += node.nodes if isinstance(node, nodes.Output) else [node]
    if sum(not isinstance(piece, nodes.TemplateData) for piece in pieces) > MAX_EXPRESSIONS:
        raise DayzeroError(f"{file}: more than the limit of {MAX_EXPRESSIONS:,} expressions")
    return pieces


def with_code_protected(text: str) -> str:
    """Keep Jinja out of code blocks and code spans, where commands hold templates of their own."""

    def protect(code: str) -> str:
        return re.sub(r"[{<]", rf"\g<0>{DELIMITER_BREAK}", code)

    code_lines: set[int] = set()
    for token in markdown_parser().disable("inline").parse(text):
        if token.type in ("fence", "code_block") and token.map:
            code_lines.update(range(*token.map))
    return "\n".join(
        protect(line) if number in code_lines else _CODE_SPAN.sub(lambda span: protect(span[0]), line)
        for number, line in enumerate(text.split("\n"))
    )


@dataclass
class _Evaluator:
    functions: Mapping[str, Callable[..., object]]
    variables: dict[str, object] = field(default_factory=dict)

    def result(self, expression: nodes.Node) -> object:
        try:
            return self._value(expression)
        except TypeError as error:
            raise DayzeroError(f"wrong arguments: {str(error).rpartition('.')[2]}") from None
        except (RecursionError, OverflowError):
            raise DayzeroError("this expression is too long or its numbers are too large") from None

    def _value(self, node: nodes.Node | None) -> object:
        match node:
            case nodes.Const(value=value):
                return _limited(value)
            case nodes.Concat():
                return _limited("".join(as_words(self._value(part)) for part in node.nodes))
            case nodes.Dict():
                pairs = ((self._value(pair.key), self._value(pair.value)) for pair in node.items)
                return {as_words(key): as_words(value) for key, value in pairs}
            case nodes.Name(name=name):
                if name not in self.variables or name in self.functions:
                    raise DayzeroError(f"{name} is not set; put a name in quotes, or, {_HOW_TO_QUOTE}")
                return self.variables[name]
            case nodes.Add() | nodes.Sub() | nodes.Mul() | nodes.Div():
                left, right = (_number(self._value(side)).value for side in (node.left, node.right))
                is_undefined = node.operator == "/" and right == 0
                return Number() if is_undefined else Number(_OPERATORS[node.operator](left, right))
            case nodes.Neg():
                number = _number(self._value(node.node))
                return replace(number, value=-number.value)
            case nodes.Call(node=nodes.Name(name=name), dyn_args=None, dyn_kwargs=None):
                return self._call(require_known("function", name, self.functions), node.args, node.kwargs)
            case nodes.Filter(name=name, dyn_args=None, dyn_kwargs=None):
                arguments = [node.node, *node.args]
                return self._call(require_known("filter", name, _ARITHMETIC), arguments, node.kwargs)
        allowed = f"{', '.join(self.functions)}, + - * / ~ and {{% set %}}"
        raise DayzeroError(f"only {allowed} can be used in the text; {_HOW_TO_QUOTE}")

    def _call(self, name: str, arguments: list[Any], keywords: list[Any]) -> object:
        named = {keyword.key: self._value(keyword.value) for keyword in keywords}
        return self.functions[name](*map(self._value, arguments), **named)
