"""A runaway template ends in an error, and a large honest request does not."""

import json

import pytest


def repeat(times, start, step):
    """A template that applies `step` to `s.v` again and again."""
    return (
        f"{{% set s = namespace(v={start}) %}}"
        f"{{% for i in range({times}) %}}{{% set s.v = {step} %}}{{% endfor %}}"
    )


RUNAWAYS = {
    "macro recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses deeper"),
    "recursion in a default": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recurses deeper"),
    "loop recursion": (
        "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "recurses deeper",
    ),
    "recursion in a loop filter": (
        "{% macro m() %}{% for x in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}",
        "recurses deeper",
    ),
    "nested loops": (
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "steps",
    ),
    "comparing shared halves": (
        repeat(99, "[[], []]", "[[s.v[0], s.v[0]], [s.v[1], s.v[1]]]") + "{{ s.v[0] == s.v[1] }}",
        "steps",
    ),
    "doubling text": (repeat(99, "'x'", "s.v ~ s.v"), "more than 64 MiB"),
    "doubling list": (repeat(99, "[1]", "s.v + s.v"), "more than 64 MiB"),
    "multiplied text": ("{{ 'xy' * 2 ** 62 }}", "more than 64 MiB"),
    "wide indentation": ("{{ [1] | tojson(indent=2 ** 40) }}", "more than 64 MiB"),
    "long output": ("{% for i in range(99) %}{{ 'x' * 2 ** 20 }}{% endfor %}", "more than 64 MiB"),
    "hoarded text": (repeat(99, "[]", "s.v + ['x' * 2 ** 25]"), "MiB of memory"),
    "nested value": (repeat(9999, "[]", "[s.v]"), "nests deeper"),
    "nested method": (repeat(9999, "1", "{'a': s.v}.get"), "nests deeper"),
    "integer overflow": ("{{ 9 ** 9999999999 }}", "64 bits"),
    "loop that outlives itself": (repeat(1, "1", "loop") + "{{ s.v.last }}", "has ended"),
}
DEEP = 50_000
TOO_DEEP_TO_PARSE = {
    "brackets": "{{ " + "[" * DEEP + "]" * DEEP + " }}",
    "not": "{{ " + "not " * DEEP + "1 }}",
    "minus": "{{ " + "- " * DEEP + "1 }}",
    "filters": "{{ 1" + "|abs" * DEEP + " }}",
    "attributes": "{{ a" + ".b" * DEEP + " }}",
    "conditionals": "{{ 1" + " if 1 else 1" * DEEP + " }}",
    "targets": "{% set " + "(" * DEEP + "a" + ")" * DEEP + " = 1 %}",
    "tags": "{% if 1 %}" * DEEP + "{% endif %}" * DEEP,
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_is_stopped_and_the_next_render_works(probe, name):
    template, reason = RUNAWAYS[name]
    assert reason in probe.render(template)["error"]
    assert probe.render("{{ 'x' * 3 }}") == {"text": "xxx"}


@pytest.mark.parametrize("name", TOO_DEEP_TO_PARSE)
def test_deep_syntax_is_refused_at_load(probe, name):
    assert "deeper than" in probe.render(TOO_DEEP_TO_PARSE[name])["load_error"]


def test_long_chain_of_namespaces_is_freed_without_recursion(probe):
    assert probe.render(repeat(99999, "1", "namespace(next=s.v)") + "ok") == {"text": "ok"}


def test_python_internals_are_out_of_reach(probe):
    template = (
        "{{ [''.__class__, messages.__len__, range.__globals__, cycler, self] | select | list }}"
    )
    assert probe.render(template) == {"text": "[]"}


@pytest.mark.parametrize("tag", ["include", "import", "extends", "from"])
def test_no_tag_reads_a_file(probe, tag):
    assert "not supported" in probe.render(f"{{% {tag} 'config.json' %}}")["load_error"]


def test_huge_conversation_fits_the_limits(probe):
    messages = [{"role": "user", "content": "雪 word " * 50}] * 20_000
    template = "{% for m in messages %}{{ m.content.split('</think>')[-1] | trim }}{% endfor %}"
    expected = "".join(message["content"].strip() for message in messages)
    assert probe.render(template, messages) == {"text": expected}


def test_macro_can_walk_the_deepest_request(probe):
    levels = 127
    template = (
        "{% macro walk(v) %}{% if v is iterable %}{% for item in v %}{% if true %}"
        "{{ '<' ~ walk(item) | trim }}{% endif %}{% endfor %}{% endif %}{% endmacro %}"
        "{{ walk(tree) }}"
    )
    tree = json.loads("[" * levels + "1" + "]" * levels)
    assert probe.render(template, tree=tree) == {"text": "<" * levels}
