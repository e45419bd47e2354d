"""The Jinja interpreter against Jinja2, set up as transformers sets it up."""

import itertools
import json
import subprocess

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

# One a line. Where Jinja2 raises, we must refuse.
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // -2, -7 % 3, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, 7.5 // 2, -7.5 % 2, 1_000
1.0, 1e15, 1e16, 0.0001, 1e-5, -0.0, 1.5e300, 0.1 + 0.2, true + 1, +true
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' < 'b', [1, 2] < [1, 3], (1,) == [1], {'a': 1} == {'a': 1.0}
0 or 'x', 1 and [], not 1 == 2, 'a' if false, 1 if 0 else 2 if 0 else 3, 'a' ~ 1 ~ none ~ x
'a' in 'cat', 1 not in [1], 'k' in {'k': 1}, 1 in x, 'ab' * 2, [0] * 3, [1] + [2], 'a' 'b'
'héllo'[1], 'héllo'[::-2], 'abc'[-9:9], [1, 2, 3][1:], [1, 2, 3][-1], [1][4], [[1, 2]].0.1
["it's", 'say "x"', 'both \' "', '\t\n\\\x00\x7f\xa0\u200b\U000e0001é🦙\101\q', none, (), (1,)]
{'a': {'b': 1}}.a.b, {'items': 1}['items'], {'a': 1}.items is defined, {1: 2, 1: 3}
{'b': [1, 2.5, none, true], 'a': {}, 1: '<é🦙"\n\x01\x7f>'} | tojson
{'b': [1, []], 'a': {'c': 'é🦙\x7f'}} | tojson(indent=2, sort_keys=true, ensure_ascii=true)
[1, {'a': 2}] | tojson(separators=(',', ':')), [1] | tojson(indent=0), [1] | tojson(indent='\t')
' \u3000a b\x1c' | trim, 'xxaéx'.strip('xé'), ' a '.lstrip(), ' a '.rstrip(), none | trim
' a  b c '.split(), ' a  b c '.split(none, 1), ' a  b c '.rsplit(none, 1), ''.split(), ''.split('a')
'a,b,,c'.split(','), 'a,b,c'.split(',', maxsplit=1), 'aaa'.rsplit('aa'), 'a,b,c'.rsplit(',', 1)
'a\r\nb\n\nc\u2028'.splitlines(), 'a\r\nb'.splitlines(true), '-'.join('abc'), ' '.isspace()
'aaa'.replace('a', 'b', 2), 'aé'.replace('', '-'), 121 | replace(1, 3), 'aaa'.count('aa')
'éab'.find('b'), 'aba'.rfind('a'), 'a'.find('z'), 'ab'.startswith(('x', 'a')), 'ab'.endswith('a')
'abc'.removeprefix('a'), 'abc'.removesuffix('bc'), 'abc'.removesuffix('x')
'Straße ǆ ﬁ' | upper, 'ΟΔΟΣ İ É' | lower, "it's a-b_c".title()
"it's a-b_c" | title, 'ßA' | capitalize
'{} {{}} {n}'.format(1, n='x'), '{1}{0}'.format('a', 'b')
'%s %d%% %r' % ('a', 2, 'b'), '%s' | format(1)
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true), '<a>' | e, '<' | safe + '<', '<' | safe ~ '<'
x | default('d'), '' | default('d'), '' | d('d', true), none | default(1), x | length, x | list
'12' | int, ' 1.9' | int, 'x' | int(7), -1.9 | int, '1e3' | float, none | float, -3 | abs
2.5 | round, 2.675 | round(2), 3 | round, 'hé' | length, 'hé' | list, 'hé' | reverse, 1 | string
[3, 1, 2] | sort, ['b', 'A', 'a'] | sort(reverse=true), ['b', 'A', 'a'] | unique | list
[1, 3] | max, ['b', 'A'] | min, [1, 2] | sum, [] | first, [1, 2] | last, [1, 2] | reverse | list
{'b': 1, 'A': 2} | dictsort, {'b': 1, 'A': 2} | dictsort(by='value'), {'a': 1} | items | list
{'a': 1}.get('b', 2), {'a': 1}.get('b'), {'a': 1}.keys() | list, {'a': 1}.values() | list
[{'a': {'b': 1}}, {'a': {}}] | map(attribute='a.b', default=0) | list, ['a'] | map('upper') | join
[0, 1, 2] | select | list, [1, 2, 3] | reject('odd') | list, [1, 2] | select('>', 1) | list
[{'r': 1}, {}] | selectattr('r', 'defined') | list, [{'r': 1}] | rejectattr('r', 'in', [1]) | list
'true' if [] | select else 'false', none | selectattr('a') | list, [{'a': 1}] | join(',', 'a')
range(3) | list, range(5, 0, -2) | list, dict(a=1), [1, 1].count(1), [1, 2].index(2)
x is iterable, x is sequence, 'a' is iterable, {} is sequence, 1 is iterable, x is not none
true is number, true is integer, 1 is true, 1.0 is float, false is sameas false, 6 is divisibleby 3
strftime_now('%Y %z%Z|'), strftime_now is defined
x.y
x + 1
'a' + 1
'a' + none
'a' in none
1 / 0
1 < 'a'
x | tojson
[1] | select | length
[1].append(2)
[1][::0]
'a'.split('')
range(100001)
'a' | trim(1, 2)
'a' | no_such_filter
1 is no_such_test
raise_exception('stop')
1 +
(1
'a
"""

STATEMENTS = [
    "{% for x in 'abc' if x != 'b' %}{{ loop.index, loop.revindex0, loop.first, loop.last, "
    "loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for a, (b, c) in [(1, (2, 3))] %}{{ a, b, c }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 4 %}{% break %}"
    "{% else %}{{ x }}{% endif %}.{% endfor %}",
    "{% set n = 0 %}{% set s = namespace(n=0) %}{% for x in [1, 2] %}{% set n = n + x %}"
    "{% set s.n = s.n + x %}{{ n }}{% endfor %}{{ n, s.n }}",
    "{% macro f(n, by=n * 2, z=none) %}{{ n, by, g }}{% if n %}{{ f(n - 1, by=0) }}{% endif %}"
    "{% endmacro %}{% set g = 1 %}{{ f(2) | upper }}",
    "{% macro f(a) %}{{ a is defined, x }}{% endmacro %}{% for x in [1] %}{{ f() }}{% endfor %}",
    "{% set x | trim | upper %} a {% set y = 1 %}{% endset %}{{ x, y }}",
    "{% filter upper %}a{% endfilter %}{% generation %}b{% set y = 1 %}{% endgeneration %}{{ y }}",
    "a\n  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "a\r\nb\rc { } {{ {'a': {'b': '}}'}} }}\n\n",
    "{% if 1 %}",
    "{% endif %}",
    "{% break %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% set x = {} %}{% set x.a = 1 %}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "{# a",
]


def render(sources):
    lines = "".join(json.dumps({"source": source}) + "\n" for source in sources)
    done = subprocess.run(["chat_driver"], input=lines.encode(), capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_same_as_jinja2(sources):
    for source, ours in zip(sources, render(sources), strict=True):
        try:
            expected = _compile_jinja_template(source).render()
        except Exception:
            expected = None
        assert ours.get("text") == expected, (source, ours)


def test_expressions():
    lines = EXPRESSIONS.strip().split("\n")
    assert_same_as_jinja2(["{{ " + line + " }}" for line in lines])


def test_statements():
    assert_same_as_jinja2(STATEMENTS)


def test_whitespace_control():
    tags = ["{%L set x = 1 R%}", "{#L note R#}", "{{L 1 R}}"]
    spaces = ["", " \t", "\n", "a ", "a\n  ", " \n\n"]
    sources = []
    for tag, left, right, space in itertools.product(tags, ["", "-", "+"], ["", "-", "+"], spaces):
        tag = tag.replace("L", left).replace("R", right)
        sources.append(f"{space}{tag}{space}{tag}\n {tag}{space}.")
    assert_same_as_jinja2(sources)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("{{ 1 | wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{% include 'x' %}", "'include' is misplaced or not supported"),
        ("{% if 1 %}\n", "lacks its 'endif'"),
        ("{{ missing.field }}", "'missing' is undefined"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses too deeply"),
        ("{{ " + "(" * 5000 + " }}", "nests too deeply"),
        ("{% if 1 %}" * 5000, "nests too deeply"),
        ("{{ 1" + " + 1" * 5000 + " }}", "too long"),
        ("{{ range(10 ** 9) }}", "limited to 100000"),
        ("{{ 10 ** 30 }}", "64 bits"),
        ("{% set s = namespace() %}{% set s.s = [s] %}", "a namespace cannot hold"),
    ],
    ids=lambda text: text[:24],
)
def test_errors_give_the_line(source, reason):
    error = render(["{# one\ntwo #}\n" + source])[0]["error"]
    assert error.startswith("test, line 3: ")
    assert reason in error
