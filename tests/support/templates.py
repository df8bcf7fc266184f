"""Renders templates with Keel's probe and with Jinja as transformers sets it up, and compares the two."""

import json
import subprocess
from datetime import UTC, datetime
from unittest import mock

from transformers.utils import chat_template_utils

from support.programs import BUILD, json_lines

NOW = datetime(2025, 3, 7, 9, 5, 1)


def probe(cases):
    """For each pair of a template and its variables: `text` or `error`."""
    now = int(NOW.replace(tzinfo=UTC).timestamp())
    lines = "".join(json.dumps({"template": t, "variables": v, "now": now}) + "\n" for t, v in cases)
    result = subprocess.run(
        [BUILD / "template-probe"], input=lines, capture_output=True, encoding="utf-8", check=False
    )
    assert result.returncode == 0, result.stderr
    return json_lines(result.stdout)


def reference(template, variables):
    """The same answer from transformers."""
    try:
        compiled = chat_template_utils._compile_jinja_template(template)
        # A copy, since Jinja's indent changes a list that it is given.
        return {"text": compiled.render(json.loads(json.dumps(variables)))}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def assert_same(cases, may_refuse=None):
    """Both give the same text, or both refuse; Keel alone may refuse in words that `may_refuse` matches.
    Returns the answers of those that agree."""
    differences, agreed = [], []
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: NOW)):
        for (template, variables), ours in zip(cases, probe(cases), strict=True):
            theirs = reference(template, variables)
            raised = theirs.get("error", "").partition("TemplateError: ")[2]
            if ours == theirs or ("error" in ours and "error" in theirs and ours["error"].endswith(raised)):
                agreed.append(ours)
            elif not (may_refuse and may_refuse.search(ours.get("error", ""))):
                differences.append(f"{template[:400]!r}\n   Keel: {ours!r:.900}\n  Jinja: {theirs!r:.900}")
    assert not differences, f"{len(differences)} differ:\n" + "\n".join(differences[:25])
    return agreed
