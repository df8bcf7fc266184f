"""Model-written templates that each exercise a construct, and a generator of random ones."""

SCHEMA = {
    "type": "object",
    "required": ["city"],
    "properties": {
        "city": {"type": "string", "description": "Zürich <or> 'Bern'", "enum": ["a", "b"]},
        "days": {"type": "array", "items": {"type": "integer"}, "default": [1, 2.5, None, True]},
        "bare": {"type": "array"},
    },
}
VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": "Grüezi 😀"},
        {"role": "assistant", "content": "<think>\nhm\n</think>\n\nAllegra"},
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]},
    ],
    "schema": SCHEMA,
    "s": "\u00a0 Straße ΟΔΟΣ ǆ ﬁn İ it's\tA-b 😀\u2003\n",
    "w": "a,b,,c",
    "lines": "one\n\n two\r\nthree\u2028four\n",
    "odd": "\x00\x1f\x7f\x85\u200b\\'\"<&>\U000e0001",
    "empty": "",
    "numeral": " 1_2.5e1 ",
    "n": 7,
    "m": -3,
    "f": 2.5,
    "xs": [3, 1, 2, 1],
    "words": ["b", "A", "a", "C"],
    "d": {"b": 1, "A": [1.0, None], "items": "key", "pop": 2},
    "nothing": None,
}

# One a line. In a line, \n within a string of the template is Jinja's escape, and ⏎ is a line end.
RENDERED = r"""
{{ 1.0 }} {{ 1e16 }} {{ 1e15 }} {{ 0.0001 }} {{ 0.00001 }} {{ 1 / 3 }} {{ -f * 0 }} {{ 1_000 }} {{ 0x1F }}
{{ nothing }} {{ true }} {{ xs }} {{ d }} {{ (1,) }} {{ () }} {{ [s, odd, missing] }} {{ 1, 2 }}
{{ d.keys() }} {{ d.values() }} {{ d.items() }} {{ namespace(a=1) }} {{ {1: 2, 1.0: 3, (1, 2): none} }}
{{ m // 2 }} {{ m % 2 }} {{ n % m }} {{ m // f }} {{ m % f }} {{ 2 ** 3 ** 2 }} {{ n ** m }} {{ true + true }}
{{ 1 + 2 * 3 }} {{ 1 ~ 2 * 3 }} {{ -m|abs }} {{ not 1 == 2 }} {{ 1 < n < 5 }} {{ 0 or '' or [] }} {{ 1 and 2 }}
{{ 'a' "b" }} {{ '\n\t\\\'\x41\u00e9\U0001F600\101\d' }} {{ '}}' }} {{ {'a': {'b': 1}} }} {{ 'a⏎b\⏎c' }}
{{ 'a' if false }}|{{ 'a' if false else 'b' if true else 'c' }}|{{ ('a' if false) is defined }}
{{ s[3] }} {{ s[-3] }} {{ s[99] }} {{ s[2:8] }} {{ s[::-1] }} {{ s[-2:3:-3] }} {{ s[1::4] }} {{ xs[::-2] }}
{{ messages.0.role }} {{ messages.3.content.1.text }} {{ messages[-1]['role'] }} {{ messages[9] is defined }}
{{ d['items'] }} {{ d.items is callable }} {{ d.pop is defined }} {{ d['pop'] }} {{ d.get('x', 4) }}
{% for k, p in schema.properties.items() %}{{ 'y' if p['items'] else 'n' }}{{ p['items']['type'] }}{% endfor %}
{{ missing }}|{{ missing|length }}|{{ missing ~ 1 }}|{{ 1 in missing }}|{{ missing == other }}|{{ nothing.a }}
{{ missing is iterable }} {{ missing is sequence }} {{ missing|items|list }} {{ missing|trim }} {{ w.role }}
{{ s.strip() }}|{{ s.lstrip() }}|{{ s.rstrip('\n\u2003😀') }}|{{ s|trim }}|{{ w|trim('a,') }}
{{ s.upper() }}{{ s.lower() }}{{ s.title() }}{{ s|title }}{{ s.swapcase() }}{{ s.casefold() }}
{{ 'ßx'|capitalize }} {{ 'ǆX'.capitalize() }} {{ 'ΑΣ Σ ΑΣΑ'|lower }} {{ 'É' is upper }} {{ 'ß1' is lower }}
{{ s.split() }} {{ s.split(none, 2) }} {{ s.rsplit(maxsplit=2) }} {{ w.split(',', 1) }} {{ w.rsplit(',', 2) }}
{{ lines.splitlines() }} {{ lines.splitlines(true) }} {{ w.partition(',,') }} {{ w.rpartition('x') }}
{{ s.find('ǆ') }} {{ s.rfind(' ', 0, -5) }} {{ w.index('c') }} {{ w.count(',') }} {{ w.find('', 9) }}
{{ w.startswith(('x', 'a')) }} {{ w.endswith('b', 0, 3) }} {{ w.removeprefix('a,') }} {{ w.removesuffix('c') }}
{{ w.replace(',', ';', 2) }} {{ 'é😀'.replace('', '-') }} {{ n|replace(7, 8) }} {{ '+'.join(words) }}
{{ '-5'.zfill(4) }} {{ 'é'.center(4, '*') }} {{ w.ljust(8) }}|{{ w.rjust(8, 'é') }} {{ 'ab'|center(5) }}
{{ '12'.isdigit() }} {{ ''.isalpha() }} {{ 'é1'.isalnum() }} {{ '\u2003'.isspace() }} {{ s.isascii() }}
{{ '%s=%5.2f %03d %-4s| %x %r %%' % (xs, f, m, 'é', 255, w) }} {{ '%(b)d' % d }} {{ '%s-%s'|format(1, 2) }}
{{ '{} {:>5} {:.1f} {{}} {!r:^9}'.format(xs, 'é', f, w) }} {{ '{1}{0}{a:+04d}'.format(1, 2, a=n) }}
{{ schema|tojson }} {{ schema|tojson(indent=2) }} {{ [[], {}]|tojson(indent='\t') }} {{ odd|tojson }}
{{ d|tojson(separators=(',', ':'), sort_keys=true) }} {{ (s ~ odd)|tojson(true) }} {{ {1: 2, none: 3}|tojson }}
{{ '<' + (d|tojson|safe) + '"' }} {{ odd|e }} {{ (odd|safe) ~ '<' }} {{ odd|e|e }} {{ [w|safe] }}
{{ lines|indent }}|{{ lines|indent(2, true) }}|{{ lines|indent('> ', blank=true) }}|{{ ''|indent(first=true) }}
{{ missing|default(1) }} {{ nothing|default(1) }} {{ ''|d('x', true) }} {{ s|truncate(12) }} {{ s|wordcount }}
{{ '12'|int }} {{ numeral|int }} {{ numeral|float }} {{ w|int(4) }} {{ 'ff'|int(base=16) }} {{ (-f)|int }}
{{ f|round }} {{ 2.675|round(2) }} {{ n|round }} {{ f|round(0, 'ceil') }} {{ m|abs }} {{ [0.1, 0.2, 0.3]|sum }}
{{ xs|sort }} {{ words|sort(reverse=true) }} {{ words|sort(case_sensitive=true) }} {{ words|unique|list }}
{{ d|dictsort }} {{ messages|sort(attribute='role')|map(attribute='role')|join('/') }} {{ xs|batch(3, 0)|list }}
{{ xs|min }} {{ words|max }} {{ xs|first }} {{ s|last }} {{ []|first is defined }} {{ xs|reverse|list }}
{{ messages|selectattr('role', 'equalto', 'user')|list|length }} {{ xs|reject('in', [1, 2])|join(', ') }}
{{ messages|rejectattr('content', 'string')|map(attribute='content.1.text')|first }} {{ xs|select('odd')|list }}
{{ messages|map(attribute='name', default='-')|map('upper')|list }} {{ words|map('replace', 'a', 'x')|list }}
{% set g = xs|select('gt', 1) %}{{ g|first }}{{ g|list }}{{ g|list }}{{ 'true' if []|select }}
{{ xs.index(1, 2) }} {{ xs.count(1) }} {{ xs + [4] }} {{ [0] * 2 }} {{ 2 * w }} {{ xs < [3, 2] }} {{ w|list }}
{% set a = w + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{{ a }} {{ b }} {{ c }}
{% set a = xs + [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ a }} {{ b }} {{ c }} {{ a[:2] + [9] }}
{{ n is divisibleby 7 }} {{ true is number }} {{ true is integer }} {{ 1 is true }} {{ false is sameas false }}
{{ d is mapping }} {{ d is sequence }} {{ n is not iterable }} {{ 'b' is in d }} {{ 'x' not in w }}
{{ range(3)|list }} {{ range(9, 0, -4)|list }} {{ dict(d, b=2) }} {{ dict([(1, 2)], **d) }} {{ range(*xs[1:3])[0] }}
{{ strftime_now('%d %b %Y, %A %B %-d %H:%M:%S.%f %j %y %p%z%Z %%') }} {{ strftime_now is defined }}
{% set comma = joiner('; ') %}{% for x in xs %}{{ comma() }}{{ x }}{% endfor %}
{% for x in xs %}{{ [loop.index, loop.revindex, loop.revindex0, loop.first, loop.last, loop.length] }}{% endfor %}
{% for x in xs %}{{ [loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.changed(x > 1)] }}{% endfor %}
{% for x in xs if x > 1 %}{{ loop.last }}{{ x }}{{ loop.length }}{{ loop.nextitem }}{{ x }}{% endfor %}
{% set ns = namespace(done=false) %}{% for x in xs if not ns.done %}{{ x }}{% set ns.done = x == 1 %}{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %}{% for x in xs %}{% break %}{% else %}c{% endfor %}
{% for x in xs %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for a, (b, c) in [(1, 'xy'), (2, [3, 4])] %}{{ c }}{{ b }}{{ a }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}
{% for x in xs %}{% set outer = loop %}{% for y in 'ab' %}{{ outer.index }}{{ loop.index }}{% endfor %}{% endfor %}
{% set t = 0 %}{% for x in xs %}{% set t = t + x %}{{ t }}{% endfor %}{{ t }}{{ x }}
{% for x in xs %}{% if loop.first %}{% set n = 1 %}{% set u = 1 %}{% endif %}{{ n }}{{ u }}{% endfor %}{{ n }}
{% for x in xs %}{{ n }}{% endfor %}{% set n = 1 %}{% for x in xs %}{{ m }}{% endfor %}{% set m = m + 1 %}
{% if true %}{% set a, b = 1, 2 %}{% endif %}{% set a, b = b, a %}{{ a }}{{ b }}{% set xs = xs[1:] %}{{ xs }}
{% set ns = namespace({'a': 1}, b=2) %}{% set ns.a, ns.c = ns.b, 5 %}{% set ns.b %}x{% endset %}{{ ns }}
{% set t | trim | upper %} a{{ n }} {% set n = 0 %}{% endset %}{{ t }}{{ n }}
{% filter upper|replace('A', 'b') %}a{{ w }}{% endfilter %}{% with n = 1, k = n %}{{ n }}{{ k }}{% endwith %}{{ n }}
{% macro f(a, b=a ~ '!', c=n) %}{{ a }}{{ b }}{{ c }}{% endmacro %}{{ f(1) }}{{ f(1, c=2)|length }}{{ f() }}
{% macro f(k) %}{% if k %}{{ f(k - 1) }}{{ k }}{{ g() }}{% endif %}{% endmacro %}{% macro g() %}.{% endmacro %}{{ f(3) }}
{% macro f() %}{{ t }}{% set t = 3 %}{{ t }}{{ x }}{% endmacro %}{% set t = 1 %}{% for x in 'a' %}{{ f() }}{% endfor %}{{ t }}
{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, b=3) }}
{% macro f() %}<{{ caller(1) }}>{% endmacro %}{% for x in xs %}{% call(y) f() %}{{ x + y }}{% endcall %}{% endfor %}
é{% for x in 'ab' %}<{% generation %}é{{ x }}{% set n = 1 %}{% endgeneration %}{{ n }}>{% endfor %}
{% if false %}{{ 1|unheard_of }}{% endif %}{{ 1 if true else 1 is unheard_of }}{% if n: %}a{% endif %}
a⏎  {% raw %}⏎{{ x }} {% if %}⏎  {% endraw %}⏎b {#- c -#} d {# e⏎#}⏎f⏎⏎
  {% if true %}⏎  a⏎  {%+ if true +%}⏎  {{ 1 }}⏎  {{- 2 -}}  ⏎ {% endif %} {% endif -%}⏎ b
"""

REFUSED = r"""
{{ missing.a }}
{{ missing[0] }}
{{ missing + 'a' }}
{{ missing < 1 }}
{{ missing() }}
{{ missing|tojson }}
{{ missing|int }}
{{ w + n }}
{{ w + nothing }}
{{ w + xs }}
{{ n in w }}
{{ 'a' in nothing }}
{{ nothing[1:] }}
{{ nothing|length }}
{{ xs|select|length }}
{{ xs|select|last }}
{{ n // 0 }}
{{ xs.append(1) }}
{{ d.update({}) }}
{{ d.pop('b') }}
{{ w.__class__.__name__ }}
{{ w.split('') }}
{{ w|trim(1, 2) }}
{{ w|tojson(width=2) }}
{{ w|items|list }}
{{ range(100001) }}
{{ raise_exception('Roles must alternate: é') }}
{% for x in nothing %}{% endfor %}
{% for a, b in [(1, 2, 3)] %}{% endfor %}
{% set d.b = 1 %}
{% set ns = namespace(_a=1) %}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}
{% macro f(a=1, b) %}{% endmacro %}
{% if true %}{{ 1|unheard_of }}{% endif %}
{% for x in [] %}{{ 1|unheard_of }}{% endfor %}
{% break %}
{% for x in xs %}{% generation %}{% break %}{% endgeneration %}{% endfor %}
{% if true %}
{% if true %}{% endfor %}
{% endif %}
{% do xs %}
{% raw %}a
{# a
{{ 1
{{ 'a }}
{{ (1 }}
{{ 1 2 }}
{{ 012 }}
{{ a ! b }}
{{ }}
"""


def lines_of(block):
    return [line.replace("⏎", "\n") for line in block.strip("\n").split("\n")]


ATOMS = [*VARIABLES, "missing", "0", "1", "2", "true", "none", "0.5", "'a'", "','", "'b'", "' '", "(n, w)"]
ATOMS += ["messages[1]", "schema.properties", "(odd|safe)", "range(3)", "d.items()", "(xs|select('odd'))"]
BINARY = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"]
FORMS = """
X|length X|string X|trim X|trim(Y) X|upper X|lower X|title X|capitalize X|list X|first X|last X|reverse|list
X|sort X|unique|list X|min X|max X|sum X|join X|join(Y) X|tojson X|tojson(indent=Y) X|int X|float X|abs X|round
X|round(1) X|default(Y) X|default(Y,true) X|dictsort X|items|list X|indent(Y) X|replace(Y,Z) X|e X|wordcount
X|select|list X|reject('eq',Y)|list X|map('string')|list X|map(attribute=Y)|list X|selectattr('role')|list
X|center(Y) X|truncate(Y) X|format(Y) X[Y] X.role X.b X[Y:] X[:Y] X[Y:Z] X[::Y] X.get(Y) X.get(Y,Z) X.split()
X.split(Y) X.rsplit(Y,Z) X.strip(Y) X.startswith(Y) X.endswith(Y,Z) X.find(Y) X.rfind(Y,Z) X.count(Y) X.index(Y)
X.replace(Y,Z) X.join(Y) X.partition(Y) X.splitlines() X.title() X.keys() X.zfill(Y) [X,Y] (X,Y) {X:Y}
'{}{!r}'.format(X,Y) '%s%5s'%(X,Y) -X +X
""".split()  # noqa: SIM905 - a list literal would take a line a form
TESTS = ["defined", "none", "string", "mapping", "iterable", "sequence", "number", "true", "odd", "lower"]
# What suits each kind of value, so that most of the expressions mean something.
STRINGS = ["s", "w", "lines", "odd", "empty", "numeral", "'a'", "','"]
INTEGERS = ["n", "m", "0", "1", "2"]


def random_expression(random, depth):
    if depth == 0:
        return random.choice(random.choice([ATOMS, STRINGS, INTEGERS]))
    x, y, z = (random_expression(random, level) for level in (depth - 1, random.randrange(depth), 0))
    roll = random.random()
    if roll < 0.2:
        return f"{x} {random.choice(BINARY)} {y}"
    if roll < 0.25:
        return f"({x}) is {random.choice(['', 'not '])}{random.choice(TESTS)}"
    if roll < 0.3:
        return random.choice([f"({y}) if ({x}) else {z}", f"(not {x})"])
    form = random.choice(FORMS)
    if ":" in form and "[" in form:
        x = f"{x} if n else 0"  # Jinja forgives a wrong slice of a constant, but not of a variable
    return "".join({"X": f"({x})", "Y": f"({y})", "Z": z}.get(letter, letter) for letter in form)


def random_layout(random, depth=2):
    """Text, tags and comments with every kind of white space and control between them."""

    def space():
        return "".join(random.choices([" ", "\t", "\n", "\r\n", "\r", "\u00a0", "x"], k=random.randrange(4)))

    def tag(inside, marks="%%"):
        before, after = random.choices(["", "", "-", "+"], k=2)
        return f"{space()}{{{marks[0]}{before} {inside} {after.strip('+') if marks == '{}' else after}{marks[1]}}}"

    def inner():
        return random_layout(random, depth - 1) if depth else space()

    makers = [
        lambda: tag("n", "{}"),
        lambda: tag("note", "##"),
        lambda: tag("set n = n + 1"),
        lambda: tag("if n is odd") + inner() + tag("else") + inner() + tag("endif"),
        lambda: tag("for i in 'ab'") + inner() + tag("endfor"),
        lambda: tag("raw").replace("+%}", "%}") + space() + "{{" + tag("endraw"),
    ]
    return "".join(random.choice(makers)() for _ in range(random.randrange(3))) + space()


def random_scopes(random, depth=3):
    """Reads and assignments of a few names, scattered over every kind of scope."""
    parts = []
    for _ in range(random.randrange(1, 4)):
        a, b = random.choices(["n", "m", "u"], k=2)
        forms = ["{{ A }},", "{% set A = B ~ 1 %}", "{% set A = 2 %}"]
        if depth:
            forms += [
                "{% if A %}…{% else %}…{% endif %}",
                "{% for A in 'xy' if B %}…{% else %}…{% endfor %}",
                "{% for i in 'xy' %}…{% endfor %}",
                "{% with A = B %}…{% endwith %}",
                "{% set A %}…{% endset %}",
                "{% macro g(A=B) %}…{% endmacro %}{{ g() }}",
                "{% filter upper %}…{% endfilter %}",
            ]
        first, *rest = random.choice(forms).replace("A", a).replace("B", b).split("…")
        parts += [first, *(random_scopes(random, depth - 1) + piece for piece in rest)]
    return "".join(parts)
