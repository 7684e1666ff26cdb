"""Access to the content of an HTML report without a browser."""

import html
import json
import re
from xml.etree import ElementTree

from robonav_adv.reports.answer import opening_sentences
from robonav_adv.reports.html import render_report
from robonav_adv.reports.playlist import Playlist
from robonav_adv.reports.plots.gallery import plot_figures, render_svg
from robonav_adv.results.schema import Run, disambiguate_runs, migrate_summary

SVG = "{http://www.w3.org/2000/svg}"


def create_runs(*summaries):
    runs = [Run(migrate_summary(one), name=f"run {n}") for n, one in enumerate(summaries, 1)]
    return disambiguate_runs(runs)


def render_summaries(*summaries):
    return render_report(create_runs(*summaries))


def get_page_data(page):
    """Return the object that the scripts of the HTML text `page` receive."""
    return json.loads(re.search(r"<script>const REPORT = (.*?);</script>", page)[1])


def get_element_texts(page, tag):
    """Return the text of each `tag` element in the HTML text `page`."""
    markup = page[page.index("<body>") : page.index("<script>")]
    elements = re.findall(rf"<{tag}\b[^>]*>(.*?)</{tag}>", markup, re.DOTALL)
    return [" ".join(html.unescape(re.sub("<[^>]*>", " ", one)).split()) for one in elements]


def get_figures(*summaries):
    return {figure.name: figure for figure in plot_figures(create_runs(*summaries), [], Playlist())}


def parse_first_view(summary, name="accuracy"):
    """Return the root element of the saved SVG file."""
    return ElementTree.fromstring(render_svg(get_figures(summary)[name].views[0]))


def find_untabulated_numbers(*summaries):
    """Return the numbers, with their unit of length or percent, that only the verdict has."""
    page, pattern = render_summaries(*summaries), r"\d+(?:[.,]\d+)*(?:%| cm)?"
    (verdict,), tables = get_element_texts(page, "ol"), " ".join(get_element_texts(page, "table"))
    assert all(sentence in verdict for sentence in opening_sentences(*summaries))
    return set(re.findall(pattern, verdict)) - set(re.findall(pattern, tables))
