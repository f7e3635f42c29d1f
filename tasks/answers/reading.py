"""Reads a reply's answer as people write it. What could be read in two ways is missing, never guessed."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

NO_ANSWER, SEVERAL, OUT_OF_RANGE, UNFINISHED = "no answer", "no single answer", "out of range", "unfinished thinking"
# Bounds the time that a reply can take. An answer is one line.
_MAX_LINE = 600
# "7/12, or 0.58" is one answer.
_ROUNDING = 0.0101

_THOUGHT_END = re.compile(r"</think(?:ing)?>|\[/think\]|<\|channel\|>final<\|message\|>|assistantfinal")
_THOUGHT_START = re.compile(r"<think(?:ing)?>|\[think\]|<\|channel\|>analysis")
_MARKER = re.compile(r"""\banswer["']? ?(?::(?!["”] )|is\b:?|=|$)|<answer>""", re.MULTILINE)
_BOXED = re.compile(r"\\boxed ?\{((?:[^{}]|\{[^{}]{0,80}\}){0,200})\}")
_SENTENCE_END = re.compile(r"\n|(?<!approx)(?<!i\.e)[.!?] ")
_PLAINER = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"[^\S\n]+", " "),
        (r"\\(?:text|mathrm|mathbf|textbf) ?\{([^{}]{0,80})\}", r" \1 "),
        (r"\\[dt]?frac ?\{ ?([\d.]{1,40}) ?\} ?\{ ?([\d.]{1,40}) ?\}", r"\1/\2"),
        (r"\\[dt]?frac ?(\d)(\d)", r"\1/\2"),
        (r"\\approx|≈", "="),
        (r"\\times|\\cdot|×|·", "*"),
        (r"\\%|\bper ?cent\b", "%"),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"\*\*|__|[$`]|\\[][(),;! ]", ""),
        (r"\u2044", "/"),
        (r"−|–", "-"),
        (r"\b(0),(\d)|\b(\d\d?),(\d\d? ?%)", r"\1\3.\2\4"),
        (r"\b50 ?[-/:] ?50\b(?! ?%)|\bfifty.fifty\b|\bone.half\b", "0.5"),
        (r"\b(?:from|between) 0 (?:to|and) 1\b(?!\.\d)", ""),
        (r"(?<![./\d])(\d\d?) (?:and|or) (\d\d? ?%)", r"\1 to \2"),
        (r" +", " "),
    )
]
_NUMBER = r"(?:\d{1,40}(?:\.\d{1,40})?|\.\d{1,40})(?:e-?\d\d?)?"
_CHANCE = re.compile(rf"(?<![\w.])(-?{_NUMBER})(?: ?(%)|(?: ?/ ?| in | out of | chances? in )({_NUMBER}))?(?!\w|\.\d)")
_ARITHMETIC = re.compile(r"[\d%)] ?(?:[-+*^:]|x |to )[ (]*\.?\d|\) ?/|/ ?\(|/[\d. ]+/|\\(?:[dt]?frac|sqrt)")
_BOUND = re.compile(r"(?:[<>≤≥]|\\[lg]eq?|\b(?:than|least|most|above|below|over|under|not|up to|between)) ?\.?\d")
_CONCLUDES = re.compile(r"\b(?:so|therefore|thus|hence)\b")
_EXPLAINS = re.compile(r"\b(?:because|since|given|assuming|based on)\b")
_CLAUSE_END = re.compile(r"[;,]|\b(?:and|or|but|while|vs)\b|\((?=[^()]*[a-z])|(?<=[\d%]) \(")
_BARE = re.compile(r"\W*[\d./%\s]+\W*")


class Reading(NamedTuple):
    """``value`` is the chance of the first outcome. A named face is 1 or 0."""

    value: float | None
    reason: str | None = None


_NOTHING = Reading(None, NO_ANSWER)


def _without_code(text: str) -> str:
    """Numbers in a program are not its result. A fence around nothing but the answer is only formatting."""
    parts = text.split("```")
    for n in range(1, len(parts), 2):
        lines = parts[n].split("\n")
        kept = [line for line in lines if re.match(r"\W{0,9}answer\"?:", line) or _BARE.fullmatch(line[:40])]
        parts[n] = "\n".join(line for line in kept if re.search(r"\w", line))
    return "\n".join(parts)


def _one_of(values: Sequence[float]) -> Reading:
    if not values:
        return _NOTHING
    if not all(0 <= value <= 1 for value in values):
        return Reading(None, OUT_OF_RANGE)
    return Reading(values[0]) if max(values) - min(values) <= _ROUNDING else Reading(None, SEVERAL)


def _chances(clause: str) -> list[float]:
    """A whole number is a count, unless the clause ends by stating it."""
    values = []
    for found in _CHANCE.finditer(clause):
        number, percent, below = found.groups()
        before, after = clause[: found.start()], clause[found.end() :]
        is_stated = not re.search(r"\w", after) and re.search(r"^\W*$|(?:\bis|:) $", before)
        if percent or below or not number.isdigit() or is_stated:
            divisor = 100 if percent else float(below or 1)
            values.append(float(number) / divisor if divisor else float("inf"))
    return values


def _chance_in(sentence: str, outcomes: Sequence[str]) -> Reading:
    first, second = (rf"\b{re.escape(outcome.lower())}\b" for outcome in outcomes)
    of_second = re.compile(
        rf"\b(?:chance|probability|likelihood) (?:of|for|that) (?:(?!{first}|after|\d).)*{second}"
        rf"|(?:%|\.\d+|/\d+) (?:of |for )?{second}|^\W*{second} ?[:=]"
    )
    sentence = re.sub(r"\bpr?\(([^()|]*)[^()]*\)", r"chance of \1", sentence).replace("of t ", "of tails ")
    # What a sentence concludes outranks its working, and what it states outranks its reasons.
    for part in (_CONCLUDES.split(sentence)[-1], sentence):
        for stated in (_EXPLAINS.split(part)[0], part):
            own: list[float] = []
            other: list[float] = []
            for clause in _CLAUSE_END.split(stated):
                result = clause.rpartition("=")[2]
                if values := _chances(result):
                    if _ARITHMETIC.search(result) or _BOUND.search(result):
                        return Reading(None, SEVERAL)
                    (other if of_second.search(clause) else own).extend(values)
            if own or other:
                return _one_of(own or [1 - value for value in other])
    return _NOTHING


def _face_in(sentence: str, outcomes: Sequence[str]) -> Reading:
    sentence = re.sub(r"(?:\bnot|n't)(?: be| on| show)? \w+", "", sentence)
    patterns = [rf"\b{re.escape(outcome)}?\b|^\W*{outcome[0]}\W*$" for outcome in outcomes]
    return _one_of([1.0 - n for n, pattern in enumerate(patterns) if re.search(pattern, sentence)])


def _read(reply: str, read_sentence: Callable[[str], Reading]) -> Reading:
    text = _THOUGHT_END.split(unicodedata.normalize("NFKC", reply).lower())[-1]
    if _THOUGHT_START.search(text):
        return Reading(None, UNFINISHED)
    text = _without_code(text)
    for pattern, plain in _PLAINER:
        text = pattern.sub(plain, text)
    *earlier, text = _MARKER.split(text)
    if boxed := _BOXED.findall(text):
        return read_sentence(boxed[-1])
    sentences = [sentence for sentence in _SENTENCE_END.split(text) if re.search(r"\w", sentence)]
    readings = [read_sentence(s) if len(s) <= _MAX_LINE else _NOTHING for s in sentences]
    found = [reading for reading in readings if reading != _NOTHING]
    if not found:
        return _NOTHING
    # A marked or bare answer comes first. Prose ends with it, or else must never say anything different.
    if readings[0] != _NOTHING and (earlier or len(sentences[0].split()) == 1):
        return readings[0]
    return found[-1] if readings[-1] != _NOTHING or len(set(found)) == 1 else Reading(None, SEVERAL)


def read_chance(reply: str, outcomes: Sequence[str]) -> Reading:
    return _read(reply, lambda sentence: _chance_in(sentence, outcomes))


def read_face(reply: str, outcomes: Sequence[str]) -> Reading:
    return _read(reply, lambda sentence: _face_in(sentence, outcomes))
