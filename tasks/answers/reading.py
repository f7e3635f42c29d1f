"""Finds a reply's answer: a labelled one, else a boxed one, else what its prose concludes."""

import re
from collections.abc import Sequence
from functools import cache

from flipbench.tasks.answers.plain_text import plain_text
from flipbench.tasks.answers.sentences import NOTHING, SEVERAL, Chances, Faces, Reading, agreed

UNFINISHED = "unfinished thinking"
# Bounds the time that a reply can take. An answer is one line.
_MAX_SENTENCE = 600
_LABEL = re.compile(
    r"(?:^[^\w\n]{0,9}|[.!?,{] ?[^\w\n]{0,3})(?:(?:my|the) )?(?:final )?answer(?: \([^()\n]{0,60}\))?"
    r"""[*"' ]{0,3}(?::(?!["”] )|$)|\b(?:final answer is\b|final answer:)""",
    re.MULTILINE,
)
_CORRECTION = re.compile(r"\b(?:wait|correction|i made an? (?:error|mistake))\b")
_DECLINES = re.compile(r"\b(?:cannot|can't|impossible to) (?:be )?(?:determine|know|tell|say)")
_BOXED = re.compile(r"\\boxed ?\{((?:[^{}]|\{[^{}]{0,80}\}){0,200})\}")
_SENTENCE_END = re.compile(r"\n|(?<!approx)(?<!i\.e)[.!?] ")


def _in_prose(sentences: list[str], reader: Chances | Faces) -> Reading:
    """Where sentences differ, only one that stands alone or gives a verdict can settle it."""
    found = [(sentence, reading) for sentence in sentences if (reading := reader.anywhere(sentence)) != NOTHING]
    if any(map(_DECLINES.search, sentences)) and not any(reader.is_verdict(sentence) for sentence, _ in found):
        return NOTHING
    if len({reading for _, reading in found}) <= 1:
        return found[0][1] if found else NOTHING
    for sentence, reading in (found[-1], found[0]):
        if sentence in (sentences[0], sentences[-1]) and len(re.findall(r"\S*\w\S*", sentence)) == 1:
            return reading
    verdicts = [reading for sentence, reading in found if reader.is_verdict(sentence)]
    if reader.is_verdict(found[-1][0]):
        return verdicts[-1]
    settled = agreed([reading.value for reading in verdicts or [reading for _, reading in found]])
    return settled if settled.value is not None else Reading(None, SEVERAL)


def _read(reply: str, reader: Chances | Faces) -> Reading:
    text = plain_text(reply)
    if text is None:
        return Reading(None, UNFINISHED)
    *before, text = _LABEL.split(text)
    sentences = [s for s in _SENTENCE_END.split(text) if re.search(r"\w", s) and len(s) <= _MAX_SENTENCE]
    if before and sentences and (labelled := reader.opening(sentences[0])) != NOTHING:
        *retracted, corrected = _CORRECTION.split(text)
        later = _read(corrected, reader) if retracted else NOTHING
        return labelled if later.value is None else later
    if boxed := _BOXED.findall(text):
        return reader.anywhere(boxed[-1])
    return _in_prose(sentences, reader)


@cache
def _reader(kind: type[Chances] | type[Faces], *outcomes: str) -> Chances | Faces:
    return kind(outcomes)


def read_chance(reply: str, outcomes: Sequence[str]) -> Reading:
    return _read(reply, _reader(Chances, *outcomes))


def read_face(reply: str, outcomes: Sequence[str]) -> Reading:
    return _read(reply, _reader(Faces, *outcomes))
