"""A campaign's verdicts as JUnit XML."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from robonav_adv.campaigns.threshold_checker import Verdict
from robonav_adv.reports.text import sanitize_xml_text


def format_junit_xml(verdicts: Sequence[Verdict]) -> str:
    """Return a document with a test suite per experiment and a test case per verdict."""
    root = Element("testsuites", _count_tests(verdicts), name="robonav_adv")
    for experiment in dict.fromkeys(verdict.experiment for verdict in verdicts):
        selected = [verdict for verdict in verdicts if verdict.experiment == experiment]
        suite = SubElement(root, "testsuite", _count_tests(selected), name=experiment, skipped="0")
        for verdict in selected:
            name = f"{verdict.model}: {verdict.threshold}"
            case = SubElement(suite, "testcase", classname=experiment, name=name)
            if verdict.passed:
                output = SubElement(case, "system-out")
            else:
                output = SubElement(case, "failure", message=verdict.message)
            output.text = "\n".join(verdict.list_details())
    indent(root)
    return sanitize_xml_text(tostring(root, encoding="utf-8", xml_declaration=True).decode())


def _count_tests(verdicts: Sequence[Verdict]) -> dict[str, str]:
    failure_count = sum(not verdict.passed for verdict in verdicts)
    return {"tests": str(len(verdicts)), "failures": str(failure_count), "errors": "0"}
