import csv
import json
from html.parser import HTMLParser


class Page(HTMLParser):
    """`text` leaves out scripts and styles."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data * (self.cdata_elem is None)

    def values(self, attribute):
        return [each[attribute] for _, each in self.tags if attribute in each]

    @property
    def charts(self):
        """By title, and then by line: its columns."""
        return {
            chart["title"]: {line["name"]: line["columns"] for line in chart["lines"]}
            for chart in map(json.loads, self.values("data-chart"))
        }


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, strict=True))
