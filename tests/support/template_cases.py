"""Model-written templates that each exercise a construct, and a generator of random ones."""

from support.programs import ROOT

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


def repeated(times, start, step):
    return (
        f"{{% set ns = namespace(x={start}) %}}{{% for i in range({times}) %}}"
        f"{{% set ns.x = {step} %}}{{% endfor %}}"
    )


def listed(name):
    """The templates of a fixture. It has one a line, with ⏎ for a line end within one."""
    text = (ROOT / "tests" / "fixtures" / "templates" / f"{name}.txt").read_text("utf-8")
    return [line.replace("⏎", "\n") for line in text.splitlines()]


ATOMS = [*VARIABLES, "missing", "0", "1", "2", "true", "none", "0.5", "'a'", "','", "'b'", "' '", "(n, w)"]
ATOMS += ["messages[1]", "schema.properties", "(odd|safe)", "range(3)", "d.items()", "(xs|select('odd'))"]
BINARY = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"]
FORMS = """
X|length X|string X|trim X|trim(Y) X|upper X|lower X|title X|capitalize X|list X|first X|last X|reverse|list
X|sort X|unique|list X|min X|max X|sum X|join X|join(Y) X|tojson X|tojson(indent=Y) X|int X|float X|abs
X|round X|round(1) X|default(Y) X|default(Y,true) X|dictsort X|items|list X|indent(Y) X|replace(Y,Z) X|e
X|wordcount X|select|list X|reject('eq',Y)|list X|map('string')|list X|map(attribute=Y)|list
X|selectattr('role')|list X|center(Y) X|truncate(Y) X|format(Y) X[Y] X.role X.b X[Y:] X[:Y] X[Y:Z] X[::Y]
X.get(Y) X.get(Y,Z) X.split() X.split(Y) X.rsplit(Y,Z) X.strip(Y) X.startswith(Y) X.endswith(Y,Z) X.find(Y)
X.rfind(Y,Z) X.count(Y) X.index(Y) X.replace(Y,Z) X.join(Y) X.partition(Y) X.splitlines() X.title() X.keys()
X.zfill(Y) [X,Y] (X,Y) {X:Y} '{}{!r}'.format(X,Y) '%s%5s'%(X,Y) -X +X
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
        if marks == "{}":
            after = after.strip("+")
        return f"{space()}{{{marks[0]}{before} {inside} {after}{marks[1]}}}"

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
