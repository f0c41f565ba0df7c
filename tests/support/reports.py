"""A report of any results, with no file written."""

from dataclasses import dataclass

from markupsafe import Markup

from parcelrun.report.page import prepare, verdict


@dataclass
class Shown:
    html: str
    text: str
    tables: dict
    figures: list

    def column(self, table, label):
        return [cell for (cell,) in self.tables[table].only([label]).shown]


def said(results):
    return verdict(prepare(results))


def shown(results):
    document = prepare(results)
    verdict(document)
    html = str(document.read("page.html"))
    return Shown(html, Markup(html).striptags(), document.tables, list(document.plots))
