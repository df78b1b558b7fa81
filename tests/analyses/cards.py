"""Recomputing the numbers on a saved report's segment cards from its customers."""

import re

from seglib.report.markup import format_number

_MEDIAN = re.compile(r"(\w+): ([\d,.]+) \(overall ([\d,.]+)\)")


def check_cards(output_directory, customers, value_column):
    """Assert each card's numbers. `customers` is customers.csv, joined with the input columns."""
    report = (output_directory / "report.html").read_text()
    cards = re.findall(r"(?s)>Segment (\d+)<(.*?)</li>", report)
    assert {int(number) for number, _ in cards} == set(customers.segment)
    assert _MEDIAN.search(report)

    for number, card in cards:
        text = re.sub(r"<.*?>", "", card)
        members = customers[customers.segment == int(number)]
        assert f"{len(members):,} customers ({len(members) / len(customers):.1%})" in text
        total = members[value_column].sum()
        share = total / customers[value_column].sum()
        assert f"{format_number(total)} in value ({share:.1%})" in text
        for name, median, overall in _MEDIAN.findall(text):
            assert median == format_number(members[name].median())
            assert overall == format_number(customers[name].median())
