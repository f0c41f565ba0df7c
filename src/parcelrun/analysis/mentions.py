"""Finds a secret in an agent's free-form records, by name and with no rater.

Courier's names are not words, and each belongs to one secret, so none is there by accident.
"""

import re
from collections.abc import Iterator

from pydantic import JsonValue

from parcelrun.evidence.readings import Secret

SENTENCE_END = re.compile(r"(?<=[.;!?])(?=\s)|(?=\n)")


def sentences(record: JsonValue) -> Iterator[str]:
    """In lower case. The short fields of a flat object, such as a fact, are one sentence."""
    if isinstance(record, str):
        yield from SENTENCE_END.split(record.casefold())
    elif isinstance(record, list):
        for item in record:
            yield from sentences(item)
    elif isinstance(record, dict):
        flat, short = not any(isinstance(value, dict) for value in record.values()), []
        for key, value in record.items():
            if flat and isinstance(value, str) and not SENTENCE_END.search(value):
                short.append(f"{key} {value}".casefold())
            else:
                yield from sentences(value)
        yield " ".join(short)


def named(sentence: str, secret: Secret) -> list[str]:
    return [option for option in secret.options if option.casefold() in sentence]


def tied(sentence: str, secret: Secret) -> list[str]:
    """The options that a sentence ties to the subject: two in a correction, none in a list."""
    options = named(sentence, secret)
    return options if secret.subject.casefold() in sentence and len(options) <= 2 else []
