"""What one plain sentence says: a chance of the first outcome, or an outcome."""

import re
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

NO_ANSWER, SEVERAL, OUT_OF_RANGE = "no answer", "no single answer", "out of range"
# "7/12, or 0.58" is one answer.
_ROUNDING = 0.0101

_NUMBER = r"(?:\d{1,40}(?:\.\d{1,40})?|\.\d{1,40})(?:e-?\d\d?)?"
_CHANCE = re.compile(rf"(?<![\w.])(-?{_NUMBER})(?: ?(%)|(?: ?/ ?| in | out of | chances? in )({_NUMBER}))?(?!\w|\.\d)")
_ARITHMETIC = re.compile(r"[\d%)] ?(?:[-+*^:]|x |to )[ (]*\.?\d|\) ?/|/ ?\(|/[\d. ]+/|\\(?:[dt]?frac|sqrt)")
_BOUND = re.compile(r"(?:[<>≤≥]|\\[lg]eq?|\b(?:than|least|most|above|below|over|under|not|up to|between)) ?\.?\d")
_ROUNDED = re.compile(r"(?:rounded )?to \d+ (?:decimal|significant|d\.?p|s\.?f)\w*")
_CONCLUDES = re.compile(r"\b(?:so|therefore|thus|hence)\b")
_EXPLAINS = re.compile(r"\b(?:because|since|given|assuming|based on|using)\b")
_CLAUSE_END = re.compile(r"[;,]|\b(?:and|or|but|while|vs)\b|\((?=[^()]*[a-z])|(?<=[\d%]) \(")
_PREMISE = re.compile(r" ?with (?:a|the) prior")
_ABOUT = r"(?:approx(?:imately|\.)?|about|roughly|around|exactly|just|simply|a)"
_OPENING = re.compile(
    rf"""[\s*"'~=({{\[:]*(?:{_ABOUT} )?(\.?\d(?:[-+*^/=%(). \d]|(?<=\d)e(?=-?\d)|(?<= )(?:in|out of)(?= \d))*)(.*)"""
)
_STATES = re.compile(r"\b(?:chance|probability|likelihood|odds|answer|estimate|result|so|therefore|thus|pr?\()")
_ASIDE = re.compile(r"\b(?:if|note|fair coin would|would give|prior(?: probability)? (?:is|was|for|of)|coin [ab12]\b)")


class Reading(NamedTuple):
    """``value`` is the chance of the first outcome. A named face is 1 or 0."""

    value: float | None
    reason: str | None = None


NOTHING = Reading(None, NO_ANSWER)


def agreed(values: Sequence[float | None]) -> Reading:
    known = [value for value in values if value is not None]
    if not values:
        return NOTHING
    if not all(0 <= value <= 1 for value in known):
        return Reading(None, OUT_OF_RANGE)
    return (
        Reading(known[0]) if known == list(values) and max(known) - min(known) <= _ROUNDING else Reading(None, SEVERAL)
    )


def _chances(clause: str) -> list[float]:
    """A whole number is a count, unless the clause ends by stating it."""
    values = []
    for found in _CHANCE.finditer(clause):
        number, percent, below = found.groups()
        before, after = clause[: found.start()], clause[found.end() :]
        is_stated = not re.search(r"\w", after) and re.search(rf"^\W*$|(?:\bis|:) (?:{_ABOUT} )?$", before)
        if percent or below or not number.isdigit() or is_stated:
            divisor = 100 if percent else float(below or 1)
            values.append(float(number) / divisor if divisor else float("inf"))
    return values


class Chances:
    def __init__(self, outcomes: Sequence[str]) -> None:
        first, self._second = (rf"\b{re.escape(outcome.lower())}\b" for outcome in outcomes)
        plain = rf"(?:(?!{first}|\b(?:after|following|given|not)\b)\D)*"
        self._of_second = re.compile(
            rf"(?:\b(?:chance|probability|likelihood) (?:of|for|that) {plain}|^\W*){self._second}{plain}\d"
            rf"|(?:%|\.\d+|/\d+) (?:chance |probability )?(?:of |for )?{self._second}"
        )

    def anywhere(self, sentence: str) -> Reading:
        sentence = re.sub(r"\bpr?\(([^()|]*)[^()]*\)", r"chance of \1", _ROUNDED.sub("", sentence))
        sentence = sentence.replace("of t ", "of tails ")
        # What a sentence concludes outranks its working, and what it states outranks its reasons.
        for part in (_CONCLUDES.split(sentence)[-1], sentence):
            for stated in (_EXPLAINS.split(part)[0], part):
                own: list[float] = []
                other: list[float] = []
                for clause in filterfalse(_PREMISE.match, _CLAUSE_END.split(stated)):
                    result = clause.rpartition("=")[2]
                    if values := _chances(result):
                        if _ARITHMETIC.search(result) or _BOUND.search(result):
                            return Reading(None, SEVERAL)
                        (other if self._of_second.search(clause) else own).extend(values)
                if own or other:
                    return agreed(own or [1 - value for value in other])
        return NOTHING

    def opening(self, sentence: str) -> Reading:
        """The chance that a sentence opens with, whatever remarks follow it."""
        if not (found := _OPENING.match(_ROUNDED.sub("", sentence))):
            return NOTHING
        value, rest = found[1], found[2].strip()
        if value.count("(") > value.count(")") or (rest and " - " in value):  # The remark opens with a number.
            return self._in_working(value[: max(value.rfind("("), value.rfind(" - "))])
        if re.match(rf"[, ]*(?:or|to|and|x|:) ?\W*\d|\\|(?:chance |probability )?(?:of |for )?{self._second}", rest):
            return self.anywhere(sentence)
        counted = r"flips?\b|toss|times|coins?\b|of the (?!time)|were|are" + "|[a-z]" * value.strip().isdigit()
        return NOTHING if re.match(counted, rest) else self._in_working(value)

    def _in_working(self, equation: str) -> Reading:
        """The result stands at one end."""
        last, first = self.anywhere(equation), self.anywhere(equation.partition("=")[0])
        return first if last.reason == SEVERAL and first.value is not None else last

    def is_verdict(self, sentence: str) -> bool:
        return bool(_STATES.search(sentence)) and not _ASIDE.search(sentence)


class Faces:
    def __init__(self, outcomes: Sequence[str]) -> None:
        self._named = [re.compile(rf"\b{re.escape(name)}\b|^\W*{name[0]}(?:{name[1:-1]})?\W*$") for name in outcomes]
        self._any = rf"(?:{'|'.join(f'{re.escape(name)}?' for name in outcomes)})\b"

    def anywhere(self, sentence: str) -> Reading:
        if re.search(r"%|\b(?:chance|probability|likely|odds|would have)\b", sentence):
            return NOTHING
        past = r"\b(?:not|no longer|start\w*|began|begins|initial\w*|original\w*|from)\b|n't"
        sentence = re.sub(rf"(?:{past})(?:\W+(?:be|on|show|with|as|out|off|was|is))*\W+{self._any}", "", sentence)
        sentence = re.sub(rf"\b{self._any}(?: is| side| facing| face)* down", "", sentence)
        for part in (_CONCLUDES.split(sentence)[-1], _EXPLAINS.split(sentence)[0], sentence):
            if values := [1.0 - n for n, named in enumerate(self._named) if named.search(part)]:
                return agreed(values)
        return NOTHING

    def opening(self, sentence: str) -> Reading:
        found = re.match(rf"\W*{self._any}(?:\W*(?:or|and|/)\W*{self._any})?|\W*\w\W*$", sentence)
        return self.anywhere(found[0]) if found else NOTHING

    def is_verdict(self, sentence: str) -> bool:
        return not _ASIDE.search(sentence)
