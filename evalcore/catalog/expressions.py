"""Filters such as `lr < 1e-3 and optimizer = adamw`, as SQL in which users' text is only ever a parameter."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from evalcore.catalog.columns import Column, Columns, Sql
from evalcore.errors import EvalcoreError
from evalcore.tracking.format.documents import storable

MAX_TOKENS = 200

_TOKEN = re.compile(
    r"""(?P<symbol><=|>=|!=|<>|==|[=<>(),])
      | (?P<prefix>(?:params?|tags?|metrics?)\.)?(?P<quote>["'`])(?P<quoted>.*?)(?P=quote)
      | (?P<word>[^\s=<>!(),"'`]+)
      | (?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)
_OPERATORS = {"=": "=", "==": "=", "!=": "<>", "<>": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_KEYWORDS = ("and", "or", "not", "in", "contains", "exists")


class _Token(NamedTuple):
    """`syntax` is a symbol or keyword, and empty for a name or a value."""

    text: str
    syntax: str = ""
    is_quoted: bool = False


def where_condition(expression: str, columns: Columns) -> Sql:
    """A condition on `cache.shown_runs`. A run that lacks a name meets no comparison of it."""
    return _Parser(_tokens(storable(expression)), columns).whole()


def _tokens(expression: str) -> list[_Token]:
    tokens = []
    for found in _TOKEN.finditer(expression):
        if found["stray"]:
            cause = "Write != or not" if found[0] == "!" else "It opens a quotation that is never closed"
            raise EvalcoreError(
                f"The filter has a stray {found[0]} at character {found.start() + 1}. {cause}."
            )
        if found["quote"]:
            tokens.append(_Token((found["prefix"] or "") + found["quoted"], is_quoted=True))
        else:
            is_syntax = found["symbol"] or found[0].lower() in _KEYWORDS
            tokens.append(_Token(found[0], found[0].lower() if is_syntax else ""))
    if len(tokens) > MAX_TOKENS:
        raise EvalcoreError(f"The filter is too long: it may have {MAX_TOKENS} words and symbols.")
    return tokens


class _Parser:
    """By recursive descent: `not` binds tighter than `and`, and `and` tighter than `or`."""

    def __init__(self, tokens: list[_Token], columns: Columns) -> None:
        self._tokens, self._at, self._columns = tokens, 0, columns

    def whole(self) -> Sql:
        condition = self._any()
        if self._at < len(self._tokens):
            raise self._expected("`and` or `or`", " Put quotes around a name or value that has spaces.")
        return condition

    def _any(self) -> Sql:
        return _joined("OR", self._repeated(lambda: _joined("AND", self._repeated(self._one, "and")), "or"))

    def _one(self) -> Sql:
        if self._take("not"):
            return _negated(self._one())
        if not self._take("("):
            return self._comparison()
        condition = self._any()
        self._require(")")
        return condition

    def _comparison(self) -> Sql:
        column = self._columns.find(self._operand("the name of a param, metric or tag").text)
        if self._take("exists"):
            return _holds(column, lambda subject: (f"{subject[0]} NOT NULL", subject[1]))
        if self._take("contains"):
            return _contains(column, self._operand("some text"))
        if (is_negated := self._take("not")) or self._take("in"):
            if is_negated:
                self._require("in")
            self._require("(")
            operator, joiner = ("<>", "AND") if is_negated else ("=", "OR")
            each = self._repeated(lambda: _compared(column, operator, self._operand("a value")), ",")
            self._require(")")
            return _joined(joiner, each)
        for symbol, operator in _OPERATORS.items():
            if self._take(symbol):
                return _compared(column, operator, self._operand("a value"))
        raise self._expected("one of =, !=, <, <=, >, >=, in, contains or exists")

    def _repeated(self, read: Callable[[], Sql], separator: str) -> list[Sql]:
        parts = [read()]
        while self._take(separator):
            parts.append(read())
        return parts

    def _take(self, syntax: str) -> bool:
        found = self._at < len(self._tokens) and self._tokens[self._at].syntax == syntax
        self._at += found
        return found

    def _require(self, syntax: str) -> None:
        if not self._take(syntax):
            raise self._expected(f"`{syntax}`")

    def _operand(self, what: str) -> _Token:
        if not self._take(""):
            raise self._expected(what)
        return self._tokens[self._at - 1]

    def _expected(self, what: str, advice: str = "") -> EvalcoreError:
        where = f"after {self._tokens[self._at - 1].text!r}" if self._at else "at its start"
        found = f"has {self._tokens[self._at].text!r}" if self._at < len(self._tokens) else "ends there"
        return EvalcoreError(f"The filter needs {what} {where}, but {found}.{advice}")


def _compared(column: Column, operator: str, value: _Token) -> Sql:
    if column == Column("attribute", "started"):
        return f"epoch_ms(started) {operator} ?", [_milliseconds(value.text)]
    is_ordering = operator not in ("=", "<>")
    number = _number(value.text)
    if column.kind != "metrics" and not is_ordering:
        text, parameters = column.text()
        # 0.001 is 1e-3. The text counts too, as a name may look like a number that it does not equal.
        same = f"lower({text}) = lower(?)", [*parameters, value.text]
        if number is not None and not value.is_quoted and abs(number) < 2**53:
            same = _joined(
                "OR", [same, (f"coalesce(TRY_CAST({text} AS DOUBLE) = ?, false)", [*parameters, number])]
            )
        return f"coalesce({'' if operator == '=' else 'NOT '}({same[0]}), false)", same[1]
    if number is None or (is_ordering and number != number):
        raise EvalcoreError(f"The filter compares {column.key!r} with {value.text!r}, which is not a number.")

    def test(subject: Sql) -> Sql:
        # DuckDB puts NaN above every number.
        amount = f"TRY_CAST({subject[0]} AS DOUBLE)"
        amount = f"nullif({amount}, 'NaN'::DOUBLE)" if is_ordering else amount
        # As text, because a NaN that is passed as a number arrives as NULL.
        return f"coalesce({amount} {operator} ?::DOUBLE, false)", [*subject[1], repr(number)]

    return _holds(column, test)


def _contains(column: Column, value: _Token) -> Sql:
    if column.kind == "metrics":
        raise EvalcoreError(f"The metric {column.key!r} is a number, and `contains` is for text.")
    text, parameters = column.text()
    return f"coalesce(contains(lower({text}), lower(?)), false)", [*parameters, value.text]


def _holds(column: Column, test: Callable[[Sql], Sql]) -> Sql:
    """A metric passes if the last value of any series of that name does."""
    if column.kind != "metrics":
        return test(column.text())
    condition, parameters = test(("value", []))
    return f"run IN (SELECT run FROM ({column.last_values()}) WHERE {condition})", parameters


def _joined(joiner: str, parts: list[Sql]) -> Sql:
    condition = f" {joiner} ".join(f"({text})" for text, _ in parts)
    return parts[0] if len(parts) == 1 else (condition, [value for _, values in parts for value in values])


def _negated(part: Sql) -> Sql:
    return f"NOT ({part[0]})", part[1]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _milliseconds(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise EvalcoreError(
            f"The filter compares `started` with {text!r}, which is no date like 2026-01-31."
        ) from None
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
