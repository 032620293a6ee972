"""Conditions on a table's columns, such as ``age >= 70 and site in (a, b)``.

They are parsed here and never run as code. A row with a missing value gets neither true nor false.
"""

import operator
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from carscope.errors import InputError, unknown
from carscope.readers.tables import DataTable, NotNumericError
from carscope.util.arrays import Array
from carscope.util.spelling import NO, YES, canonical, folded
from carscope.util.wording import listed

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
_DATE = r"\d{4}-\d\d-\d\d"
_EXAMPLE = "Write it like: age >= 70 and site in (north, 'far east') and `dose (mg)` < 2.5"


class Token(NamedTuple):
    kind: str  # "column", "text", "sign" or "word"
    text: str


def evaluate(condition: str, table: DataTable) -> Array:
    """Give 1 for each row that meets the condition, 0 for each that does not, or else NaN."""
    parser = _Parser(condition, table)
    outcome = parser.either(0)
    if parser.tokens:
        raise parser.error(f"{parser.tokens[0].text!r} was not expected")
    return outcome.to_numpy(np.float64, na_value=np.nan)


def columns_in(condition: str) -> list[str]:
    """List everything in the condition that could be a column's name."""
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
            cells, part = self._table.words(column), folded(self._operand().text)
            has_part = cells.map(lambda cell: part in folded(cell), na_action="ignore")
            return has_part.astype("boolean") ^ negated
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
        table, compare, ordered = self._table, COMPARISONS[sign], sign[0] in "<>"
        written = canonical(value.text)
        is_number = bool(re.fullmatch(r"-?[\d.]+(e[-+]\d+)?", written)) and written.count(".") < 2
        if value.kind == "column" or (ordered and not is_number and table.has(value.text)):
            dated = table.text(column).dropna().str.match(_DATE).mean() > 0.5
            left, right = map(table.dates if dated else table.numbers, (column, value.text))
            return compare(left, right).astype("boolean").mask(left.isna() | right.isna())
        if re.match(_DATE, value.text):
            return self._compare_dates(column, sign, value.text)
        if not ordered and self._is_code(column, value):
            return self._compare_words(column, sign, value.text)
        cells = table.numbers(column)
        if not is_number:
            raise self.error(f"{column!r} holds numbers, and {value.text!r} is not one")
        equal = table.text(column)[cells == float(written)].unique()
        if not ordered and len(equal) > 1 and not {*map(folded, equal)} & {*YES, *NO}:
            table.remarks.append(
                f"In column {column!r}, {listed(map(repr, equal))} all count as the number "
                f"{value.text}. If they are codes, put the one that you mean in quotes."
            )
        return compare(cells.astype("Float64"), float(written))

    def _is_code(self, column: str, value: Token) -> bool:
        """Whether the value is to be matched as it is written, and not as a number."""
        cells = self._table.text(column).dropna()
        padded_or_long = re.fullmatch(r"0\d+|\d{16,}", value.text)
        if (value.kind == "text" or padded_or_long) and (cells == value.text).any():
            return True
        try:
            self._table.numbers(column)
        except NotNumericError:
            return True
        return bool(re.fullmatch(r"\d{16,}", value.text))

    def _compare_words(self, column: str, sign: str, written: str) -> pd.Series:
        def spelled(text: str) -> str:
            return canonical(text) if folded(text) in YES + NO else folded(text)

        cells = self._table.words(column, [written])
        spellings = {cell: spelled(cell) for cell in cells.dropna().unique()}
        if spelled(written) not in spellings.values():
            raise unknown("value", written, spellings, where=f" for column {column!r}")
        outcome = COMPARISONS[sign](cells.map(spellings).astype("string"), spelled(written))
        return outcome.astype("boolean")

    def _compare_dates(self, column: str, sign: str, written: str) -> pd.Series:
        when = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True)
        dates = self._table.dates(column)
        if pd.isna(when):
            raise self.error(f"{written!r} is not a date")
        # A date with no time stands for its whole day.
        dates = dates.dt.normalize() if re.fullmatch(_DATE, written) else dates
        return COMPARISONS[sign](dates, when).astype("boolean").mask(dates.isna())

    def _operand(self) -> Token:
        if not self.tokens or self.tokens[0].kind == "sign":
            place = f"before {self.tokens[0].text!r}" if self.tokens else "at the end"
            raise self.error(f"a column or a value is missing {place}")
        return self.tokens.pop(0)

    def _take(self, sign: str) -> bool:
        is_next = self.tokens[:1] == [Token("sign", sign)]
        del self.tokens[:is_next]
        return is_next

    def _require(self, sign: str) -> None:
        if not self._take(sign):
            raise self.error(f"{sign!r} is missing")


def _tokens(condition: str) -> list[Token]:
    tokens: list[Token] = []
    position, condition = 0, condition.strip()
    while position < len(condition):
        if not (match := _TOKEN.match(condition, position)):
            rest = condition[position:].strip()
            raise InputError(
                f"In the condition {condition!r:.200}, {rest!r:.20} is not valid. {_EXAMPLE}"
            )
        kind, position = str(match.lastgroup), match.end()
        text = match[kind][1:-1] if kind == "text" else match[kind]
        if kind == "sign" or (kind == "word" and text.lower() in _KEYWORDS):
            tokens.append(Token("sign", _SYNONYMS.get(text, text.lower())))
        elif kind == "word" and tokens and tokens[-1].kind == "word":  # a name with spaces
            tokens[-1] = Token(kind, f"{tokens[-1].text} {text}")
        else:
            tokens.append(Token(kind, text))
    return tokens
