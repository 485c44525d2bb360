"""Patterns for the roles of columns, which match the result of `normalize_heading`."""

import re

_ORDINAL_WORDS = (
    *("first", "second", "third", "fourth", "fifth", "sixth"),
    *("seventh", "eighth", "ninth", "tenth", "eleventh", "twelfth"),
)
_ORDINAL_WORD = rf"\d+(?:st|nd|rd|th)|{'|'.join(_ORDINAL_WORDS)}"
_ORDINAL = rf"{_ORDINAL_WORD}|\d+"
_CHOICE = r"(?:choice|preference|pref|pick|option|rank|wish|wahl|wunsch|choix|keuze)"
_PERSON = (
    r"(?:agent|person|student|pupil|reviewer|applicant|candidate|participant|member|staff"
    r"|employee|worker|nurse|volunteer|resident|child|respondent)s?"
)
ITEM_NOUNS = (
    *("item", "project", "paper", "submission", "course", "shift"),
    *("school", "topic", "room", "slot", "workshop", "activity"),
)
_ITEM = rf"(?:{'|'.join(ITEM_NOUNS)})s?"
_IDENTIFIER = r"(?: (?:id|number|no|code|name|title))?"

EMAIL = re.compile(r"(?:\w+ )?(?:e ?mail(?: address)?|user ?name)")
# In order of preference: a plain "ID" is often the number of a form's response.
AGENT_PATTERNS = (
    re.compile(rf"(?:your )?{_PERSON}(?: (?:id|number|no|code))?"),
    EMAIL,
    re.compile(rf"(?:what is )?(?:your )?(?:full |{_PERSON} )?name"),
    re.compile(r"id"),
)
METADATA = re.compile(
    r"time ?stamp|(?:start|completion|last modified|submission) time|date|submitted(?: at| on)?"
    r"|(?:response )?id|phone(?: number)?|notes?|comments?|remarks?"
)
ITEM = re.compile(_ITEM + _IDENTIFIER)
RANK = re.compile(r"rank(?:ing)?|choice(?: number| no)?")
VALUE = re.compile(r"value|score|rating|bid|points|utility|affinity")
CHOICE_WORD = re.compile(rf"\b{_CHOICE}\b")

_CHOICE_HEADINGS = (
    re.compile(rf"\b{_CHOICE} (?:no |number )?({_ORDINAL})\b"),
    re.compile(rf"\b({_ORDINAL}) {_CHOICE}\b"),
    re.compile(rf"\b({_ORDINAL_WORD}) \w+ {_CHOICE}\b"),
)
_RANK_LABEL = re.compile(rf"(?:{_CHOICE} )?({_ORDINAL})(?: {_CHOICE})?")
_ANY_ORDINAL = re.compile(rf"\b({_ORDINAL})\b")
_GRID_QUESTION = re.compile(r".+\[(.+)\]", re.DOTALL)


def parse_choice_heading(words: str) -> int | None:
    """Return 2 for a heading such as "your second choice" or "preference 2"."""
    match = next(filter(None, (pattern.search(words) for pattern in _CHOICE_HEADINGS)), None)
    return _parse_ordinal(match[1]) if match else None


def split_numbered_heading(words: str) -> tuple[str, int] | None:
    """Return ("project #", 2) for "project 2"."""
    match = _ANY_ORDINAL.search(words)
    return (_ANY_ORDINAL.sub("#", words, 1), _parse_ordinal(match[1])) if match else None


def parse_rank_label(words: str) -> int | None:
    """Return 2 for a cell such as "2nd choice" or "second"."""
    match = _RANK_LABEL.fullmatch(words)
    return _parse_ordinal(match[1]) if match else None


def extract_grid_item(heading: str) -> str | None:
    """Return "Oak" for "Rank these [Oak]", the heading that forms give a row of a grid question."""
    match = _GRID_QUESTION.fullmatch(heading)
    return match[1].strip() if match else None


def _parse_ordinal(word: str) -> int:
    return _ORDINAL_WORDS.index(word) + 1 if word in _ORDINAL_WORDS else int(word.rstrip("stndrh"))
