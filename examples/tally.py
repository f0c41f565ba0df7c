"""A memory that keeps a table and counts. Copy it beside a manifest: `memory: tally:Tally`."""

import re
from collections import Counter

from parcelrun.evidence.events import Entry, MemoryChange
from parcelrun.memory.protocol import Part

DAYS = re.compile(r"days? (\d{1,6})(?: ?(?:-|to) ?(?:day )?(\d{1,6}))?")


class Row(Part):
    text: str
    subject: str
    value: str


class Page(Part):
    day: int
    rows: list[Row]


class Tally:
    part = Page
    instructions = (
        "You keep a table. Add a row for each new thing on the screen, or none. `text` says it, "
        "with any figure described. `subject` is the item, person or place that it is about. "
        "`value` is whom or what it gives the subject, or empty: 'red kettle' and 'Bexani'; "
        "'Barford' and 'blue hat, red coat'. Look up one or more subjects or values, and add "
        "'days 10-40' or 'day 40' (up to that day) to count only those. For each you get: `rows`, "
        "how many name it; `values`, how often it had each value, and each part between commas; "
        "`holds`, how many subjects have it as their latest value; and the newest `lines`."
    )

    def __init__(self, settings):
        self.room = settings.memory_max_chars // settings.max_lookups

    def read(self, store):
        return []

    def write(self, store, turn):
        page = Page.model_validate(turn.reply.memory)
        entry = Entry(content=page.model_dump())
        return (
            [MemoryChange(operation="add", key=f"p{turn.step}", entry=entry)] if page.rows else []
        )

    def search(self, store, lookup):
        query = lookup.query.casefold()
        table = {}  # by all of a row, so that a page that was written twice counts once
        for page in sorted((entry.content for entry in store.values()), key=lambda p: p["day"]):
            for row in page["rows"]:
                table[page["day"], row["subject"], row["value"], row["text"]] = None
        counted = list(table)
        if span := DAYS.search(query):
            first, last = span.groups() if span[2] else (0, span[1])
            counted = [row for row in table if int(first) <= row[0] <= int(last)]
        latest = Counter({subject: value for _, subject, value, _ in counted}.values())
        known = dict.fromkeys(name for row in table for name in row[1:3] if name)
        names = [name for name in known if says(query, name.casefold())]

        found = []
        for name in names:
            rows = [row for row in counted if name in row[1:3]]
            values = Counter()
            for _, subject, value, _ in rows:
                if subject == name and value:
                    values.update(sorted({value, *value.split(", ")}))
            lines = [f"Day {day}: {text}" for day, _, _, text in rows]
            result = {"rows": len(rows), "values": values, "holds": latest[name], "lines": lines}
            while lines and len(Entry(content={name: result}).text) > self.room // len(names):
                del lines[0]
            found.append(Entry(content={name: result}))
        return found


def says(query, name):
    """Whether a name stands in a query as whole words."""
    return name in query and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", query)
