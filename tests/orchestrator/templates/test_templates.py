import pytest

from stretto import LimitExceeded
from stretto.errors import TemplateError
from stretto.templates.render import HELPERS, Missing, evaluate, render

VALUES = {"zero": 0, "row": {"items": [1, "é"], "ok": True}, "text": "{{ zero }}", "name": "__class__"}


def lookup(name):
    return {**HELPERS, **VALUES}.get(name, Missing(name=name))


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ('Reply like {"ok": true}', 'Reply like {"ok": true}'),
        ("{{ zero | default(5) }}", "0"),
        ("{{ gone.deep | default('-') }}", "-"),
        ("{{ row }}", '{"items": [1, "é"], "ok": true}'),
        ("{{ row.items }}", '[1, "é"]'),
        ("{{ text }}\n", "{{ zero }}\n"),
    ],
)
def test_rendering(template, text):
    assert render(template, lookup) == text


def test_one_whole_expression_keeps_its_type_at_any_depth():
    given = {"a": ["{{ zero }}", "{{ row.items | first + 1 }}", " {{ zero }}", "{{ '1' }}"]}
    assert evaluate(given, lookup) == {"a": [0, 2, " 0", "1"]}


@pytest.mark.parametrize(
    "template",
    ["{{ row.nope }}", "{{ [gone] }}", "{{ text[name] }}", "{{ text | attr(name) }}", "{{ row.clear() }}"],
)
def test_what_is_missing_or_unsafe_is_an_error(template):
    with pytest.raises(TemplateError):
        evaluate(template, lookup)


@pytest.mark.parametrize(
    "template",
    ["{{ 'x' * 10**10 }}", "{{ 9 ** 99999999 }}", "{% for _ in range(99999) %}{{ 'x' * 99999 }}{% endfor %}"],
)
def test_an_endless_output_is_refused(template):
    with pytest.raises(LimitExceeded):
        render(template, lookup)


def test_a_list_joined_to_text_prints_as_json():
    assert render("{{ 'items: ' ~ row.items }}", lookup) == 'items: [1, "é"]'


@pytest.mark.parametrize("template", ["{{ text.title }}", "{{ row.values }}", "{{ [row.values] }}"])
@pytest.mark.parametrize("run", [render, evaluate])
def test_a_method_found_in_place_of_a_key_never_reaches_a_prompt(run, template):
    with pytest.raises(TemplateError, match="is a method here"):
        run(template, lookup)
