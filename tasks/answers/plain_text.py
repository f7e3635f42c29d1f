"""A reply as plain lower-case text: without its thinking, its code and its formatting."""

import re
import unicodedata
from typing import Any

_THOUGHT_END = re.compile(
    r"[<\[◁]/think(?:ing)?[>\]▷]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>|assistantfinal"
)
_THOUGHT_START = re.compile(r"[<\[◁]think(?:ing)?[>\]▷]|<\|begin_of_thought\|>|<\|channel\|>analysis")
_NOT_CODE = ("output", "text", "plaintext", "json", "latex", "math")
_PROGRAM = re.compile(r"^[ \t]*(?:def \w+\(|import \w+$|print\()", re.MULTILINE)
_STATEMENT = re.compile(r"[ \t]*(?:\w+ ?[-+*/]?= |print\(|return |(?:def|for|if|elif|else|while)\b.*:$)")
_WORDS = {"one.half": "1/2", "one.third": "1/3", "two.thirds": "2/3", "one.quarter": "1/4", "three.quarters": "3/4"}
# In order. Each repeat is bounded, so that no reply can take long.
_PLAINER: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern, re.MULTILINE), plain)
    for pattern, plain in (
        (r"[^\S\n]+", " "),
        (r"<\|begin_of_box\|>(.{0,200}?)<\|end_of_box\|>", r"\\boxed{\1}"),
        (r"<answer>", "\nanswer: "),
        (r"</?[a-z]{1,9}>|<\|\w{1,40}\|>|^ ?> ", " "),
        (r"\{,\}", ","),
        (r"\\mid\b", "|"),
        (r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3}){1,12}(?!\d)", lambda number: number[0].replace(",", "")),
        (r"(?<![\d.])(0),(\d)|(?<![\d.])(\d\d?),(\d\d? ?%)", r"\1\3.\2\4"),
        (r"\\(?:overline|bar|dot) ?\{(\d{1,6})\}|(\d)\u0305", r"\1\2" * 6),
        (r"\\(?:text|mathrm|mathbf|textbf) ?\{([^{}]{0,80})\}", r" \1 "),
        (r"\\[dt]?frac ?\{ ?([\d.]{1,40}) ?\} ?\{ ?([\d.]{1,40}) ?\}", r" \1/\2"),
        (r"\\[dt]?frac ?(\d)(\d)", r" \1/\2"),
        (r" ?\\over\b ?|\u2044", "/"),
        (r"\\(?:displaystyle|left|right|sim|quad)(?![a-z])", " "),
        (r"\\approx|≈|[-=]>|→", "="),
        (r"\\times|\\cdot|×|·", "*"),
        (r"\\%|\bper ?cent\b", "%"),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"\*\*|\b_+|(?<=[^\W_])_+\b|[$`]|\\[][(),;! ]", ""),
        (r"−|–", "-"),
        (r"\b50 ?[-/:] ?50\b(?! ?%)|\bfifty.fifty\b", "0.5"),
        *((rf"\b{words}\b", fraction) for words, fraction in _WORDS.items()),
        (r" +", " "),
        (r"\b(?:from|between) 0 (?:to|and) 1\b(?!\.\d)", ""),
        (r"(?<![./\d])(\d\d?) (?:and|or) (\d\d? ?%)", r"\1 to \2"),
        (r"^[ #]{0,9}[1-9]\d?[.)] (?=\S)", ""),
    )
]


def _fenced(block: str) -> str:
    """Numbers in a program are not its result. A fence around an output or a lone line is only formatting."""
    first, _, rest = block.partition("\n")
    language, body = (first.strip(), rest) if rest and re.fullmatch(r"[a-z]\w*|", first.strip()) else ("", block)
    if language in _NOT_CODE or (not language and "\n" not in body.strip()):
        return body
    return "\n".join(line for line in body.split("\n") if re.match(r"\W{0,9}answer\"?: ?\S+$", line))


def _without_code(text: str) -> str:
    text = "\n".join(_fenced(part) if n % 2 else part for n, part in enumerate(text.split("```")))
    return "\n".join(line for line in text.split("\n") if not _STATEMENT.match(line)) if _PROGRAM.search(text) else text


def plain_text(reply: str) -> str | None:
    """None if its thinking never ends."""
    text = _THOUGHT_END.split(unicodedata.normalize("NFKC", reply).lower())[-1]
    if _THOUGHT_START.search(text):
        return None
    text = _without_code(text)
    for pattern, plain in _PLAINER:
        text = pattern.sub(plain, text)
    return text
