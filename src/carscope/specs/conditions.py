"""Conditions on a table's columns, such as ``age >= 70 and site in (a, b)``.

They are parsed here and never run as code. A row with a missing value gets neither true nor false.
"""

import operator
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carscope.data.readers.tables import DataTable
from carscope.errors import InputError, unknown
from carscope.util.arrays import Array
from carscope.util.spelling import canonical, folded

DEEPEST = 50
COMPARISONS = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SYNONYMS = {"&": "and", "&&": "and", "|": "or", "||": "or", "<>": "!=", "≥": ">=", "≤": "<="}
_SYNONYMS |= {"[": "(", "]": ")", "≠": "!="}
_KEYWORDS = ("and", "or", "not", "in", "contains")
_TOKEN = re.compile(
    r"""\s*(?:`(?P<column>[^`]+)`|(?P<text>"[^"]*"|'[^']*'|\u201c[^\u201d]*\u201d)"""
    r"""|(?P<sign><>|[<>=!]=|&&?|\|\|?|[<>=(),\[\]≥≤≠])|(?P<word>[\w.%/+-]+))"""
)
_EXAMPLE = "Write it like: age >= 70 and site in (north, 'far east') and `dose (mg)` < 2.5"


class Token(NamedTuple):
    kind: str  # "column", "text", "sign" or "word"
    text: str


def evaluate(condition: str, table: DataTable) -> Array:
    """1, 0 or NaN for each row."""
    parser = _Parser(condition, table)
    outcome = parser.either(0)
    if parser.tokens:
        raise parser.error(f"{parser.tokens[0].text!r} was not expected")
    return outcome.to_numpy(np.float64, na_value=np.nan)


def columns_in(condition: str) -> list[str]:
    """Everything that could be a column's name."""
    return [token.text for token in _tokens(condition) if token.kind in ("column", "word")]


def flags(table: DataTable, column: str) -> pd.Series:
    values = table.values(column)
    if len(others := values[values.notna() & ~values.isin([0, 1])]):
        other = others[[canonical(value) not in ("0", "1") for value in others]].tolist()[0]
        raise InputError(
            f"Column {column!r} of {table.name} must hold 1 and 0, or yes and no, but has "
            f"{other!r:.60}. Correct it, or write a condition: where: '{column} == VALUE'."
        )
    return values.astype("Float64") == 1


class _Parser:
    def __init__(self, condition: str, table: DataTable) -> None:
        self._condition, self._table, self.tokens = condition, table, _tokens(condition)

    def error(self, problem: str) -> InputError:
        return InputError(f"In the condition {self._condition!r:.200}, {problem}. {_EXAMPLE}")

    def either(self, depth: int) -> pd.Series:
        outcome = self._both(depth)
        while self._take("or"):
            outcome = outcome | self._both(depth)
        return outcome

    def _both(self, depth: int) -> pd.Series:
        outcome = self._single(depth)
        while self._take("and"):
            outcome = outcome & self._single(depth)
        return outcome

    def _single(self, depth: int) -> pd.Series:
        if depth > DEEPEST:
            raise self.error(f"there are over {DEEPEST} levels")
        if self._take("not"):
            return ~self._single(depth + 1)
        if self._take("("):
            outcome = self.either(depth + 1)
            self._require(")")
            return outcome
        column = self._table.find(self._operand().text)
        for sign in COMPARISONS:
            if self._take(sign):
                return self._compare(column, sign, self._operand())
        negated = self._take("not")
        if self._take("contains"):
            cells, part = self._table.text(column), folded(self._operand().text)
            found = cells.map(lambda cell: part in folded(cell), na_action="ignore")
            return found.astype("boolean") ^ negated
        if negated or self.tokens[:1] == [Token("sign", "in")]:
            return self._among(column) ^ negated
        return flags(self._table, column)

    def _among(self, column: str) -> pd.Series:
        self._require("in")
        self._require("(")
        outcome = self._compare(column, "==", self._operand())
        while self._take(","):
            outcome = outcome | self._compare(column, "==", self._operand())
        self._require(")")
        return outcome

    def _compare(self, column: str, sign: str, value: Token) -> pd.Series:
        ordered, written = sign[0] in "<>", canonical(value.text)
        cells = self._table.numbers(column) if ordered else self._table.values(column)
        is_number = re.fullmatch(r"-?[\d.]+(e[-+]\d+)?", written) and written.count(".") < 2
        other: Any
        if value.kind == "column" or (ordered and not is_number and self._table.has(value.text)):
            other = self._table.numbers(value.text).astype("Float64")
            return COMPARISONS[sign](self._table.numbers(column).astype("Float64"), other)
        if pd.api.types.is_numeric_dtype(cells):
            if not is_number:
                raise self.error(f"{column!r} holds numbers, and {value.text!r} is not one")
            return COMPARISONS[sign](cells.astype("Float64"), float(written))
        spellings = {cell: canonical(cell) for cell in cells.dropna().unique()}
        if written not in spellings.values():
            raise unknown("value", value.text, spellings, where=f" for column {column!r}")
        return COMPARISONS[sign](cells.map(spellings).astype("string"), written).astype("boolean")

    def _operand(self) -> Token:
        if not self.tokens or self.tokens[0].kind == "sign":
            place = f"before {self.tokens[0].text!r}" if self.tokens else "at the end"
            raise self.error(f"a column or a value is missing {place}")
        return self.tokens.pop(0)

    def _take(self, sign: str) -> bool:
        found = self.tokens[:1] == [Token("sign", sign)]
        del self.tokens[:found]
        return found

    def _require(self, sign: str) -> None:
        if not self._take(sign):
            raise self.error(f"{sign!r} is missing")


def _tokens(condition: str) -> list[Token]:
    tokens: list[Token] = []
    position, condition = 0, condition.strip()
    while position < len(condition):
        if not (found := _TOKEN.match(condition, position)):
            rest = condition[position:].strip()
            raise InputError(
                f"In the condition {condition!r:.200}, {rest!r:.20} is not valid. {_EXAMPLE}"
            )
        kind, position = str(found.lastgroup), found.end()
        text = found[kind][1:-1] if kind == "text" else found[kind]
        if kind == "sign" or (kind == "word" and text.lower() in _KEYWORDS):
            tokens.append(Token("sign", _SYNONYMS.get(text, text.lower())))
        elif kind == "word" and tokens and tokens[-1].kind == "word":  # a name with spaces
            tokens[-1] = Token(kind, f"{tokens[-1].text} {text}")
        else:
            tokens.append(Token(kind, text))
    return tokens
