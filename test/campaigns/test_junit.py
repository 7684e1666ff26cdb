from xml.etree import ElementTree

from robonav_adv.campaigns.junit import format_junit_xml
from robonav_adv.campaigns.threshold_checker import Verdict

# What junit-10.xsd allows in each element: required attributes, optional attributes, children.
SCHEMA = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "time skipped timestamp", "testcase"),
    "testcase": ("name", "time classname", "failure skipped system-out system-err"),
    "failure": ("", "type message", ""),
    "system-out": ("", "", ""),
}


def test_junit_xml_satisfies_schema_constraints():
    fields = {"experiment": "<a>", "model": "m", "threshold": "t", "message": "ε\x00"}
    verdicts = [Verdict.model_construct(passed=p, command="c", **fields) for p in (True, False)]
    root = ElementTree.fromstring(format_junit_xml(verdicts))
    assert {element.tag for element in root.iter()} == set(SCHEMA)
    for element in root.iter():
        required, optional, children = (set(names.split()) for names in SCHEMA[element.tag])
        assert required <= set(element.attrib) <= required | optional
        assert {child.tag for child in element} <= children
