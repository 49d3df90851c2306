import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

from stretto_workers.serve.markup import to_html

TAGS = "p br hr h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong s a small table thead tbody tr th td"
PIECES = [
    *"\n #*_`[]()<>!|-:\"'&", "\n\n", "```", "x", "](", "![", "<img src=x>", "<script>", "|a|b|\n|:-|-:|\n",
    "https://host.example/a", "javascript:alert(1)", "data:image/png;base64,AA", "//host.example", "[x]: ", "1. ",
]  # fmt: skip


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_chooses_a_tag_or_an_attribute_or_loads_anything(text):
    for node in BeautifulSoup(to_html(text), "html.parser").find_all():
        assert node.name in TAGS.split() and node.attrs.keys() <= {"href", "target", "rel", "class", "start"}
        assert node.get("href", "https:").startswith("https:")
        assert node.get("class") in (None, ["left"], ["right"], ["center"])


@pytest.mark.parametrize(
    ("text", "shown", "links"),
    [
        ("[your bank](https://thief.example/?q=1)", "your bank (thief.example)", 1),
        (
            "[https://bank.example](https://bank.example@thief.example)",
            "https://bank.example (thief.example)",
            1,
        ),
        ("<https://shop.example/help>", "https://shop.example/help", 1),
        ("[the chart](sandbox:/chart.png) and [this](/runs)", "the chart and this", 0),
        ("![a chart](https://thief.example/a.png?q=1)", "a chart", 0),
    ],
)
def test_a_link_says_where_it_leads(text, shown, links):
    page = BeautifulSoup(to_html(text), "html.parser")
    assert (page.get_text().strip(), len(page.find_all("a"))) == (shown, links)
