"""The parts of Grafana's dashboard format that Keel's dashboards use."""

from typing import Any

Json = dict[str, Any]
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
COLUMNS = 24
HEIGHTS = {"stat": 4, "row": 1}


def panel(kind: str, title: str, unit: str, width: int, queries: dict[str, str], about: str) -> Json:
    """`queries` maps each expression to its legend."""
    is_instant = kind != "timeseries"
    targets = [
        {
            "refId": chr(ord("A") + i),
            "datasource": SOURCE,
            "expr": expression,
            "legendFormat": legend,
            "instant": is_instant,
            "range": not is_instant,
            "format": "table" if kind == "table" else "time_series",
        }
        for i, (expression, legend) in enumerate(queries.items())
    ]
    color = {"mode": "palette-classic"} if kind == "timeseries" else {"mode": "fixed", "fixedColor": "blue"}
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": SOURCE,
        "gridPos": {"w": width, "h": HEIGHTS.get(kind, 8)},
        "targets": targets,
        "fieldConfig": {"defaults": {"unit": unit, "color": color}, "overrides": []},
    }


def stat(title: str, unit: str, expression: str, about: str = "", is_bad: bool = False) -> Json:
    """With `is_bad`, any figure from 1 up is red."""
    result = panel("stat", title, unit, 4, {expression: ""}, about)
    result["options"] = {"reduceOptions": {"calcs": ["lastNotNull"]}, "graphMode": "none"}
    if is_bad:
        steps = [{"color": "green", "value": None}, {"color": "red", "value": 1}]
        result["fieldConfig"]["defaults"] |= {
            "color": {"mode": "thresholds"},
            "thresholds": {"mode": "absolute", "steps": steps},
        }
    return result


def chart(title: str, unit: str, queries: dict[str, str], about: str = "", stacked: bool = False) -> Json:
    result = panel("timeseries", title, unit, 8, queries, about)
    if stacked:
        result["fieldConfig"]["defaults"]["custom"] = {"stacking": {"mode": "normal"}, "fillOpacity": 60}
    return result


def bars(title: str, unit: str, expression: str, legend: str, about: str = "") -> Json:
    result = panel("bargauge", title, unit, 8, {f"sort_desc({expression})": legend}, about)
    result["fieldConfig"]["defaults"]["min"] = 0
    # Without a display name, a lone bar has no label.
    result["fieldConfig"]["defaults"]["displayName"] = legend.replace("{{", "${__field.labels.").replace(
        "}}", "}"
    )
    result["options"] = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "orientation": "horizontal",
        "displayMode": "basic",
    }
    return result


def table(title: str, value: str, unit: str, expression: str, about: str = "", width: int = 12) -> Json:
    """A row for each series. `value` heads the column of their values; without it, that is left out."""
    result = panel("table", title, "none", width, {expression: ""}, about)
    # For the values alone, or a job's id would be shown as a quantity.
    result["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": value or "Value"},
            "properties": [{"id": "unit", "value": unit}],
        }
    ]
    options = {"excludeByName": {"Time": True, "Value": not value}, "renameByName": {"Value": value}}
    result["transformations"] = [{"id": "organize", "options": options}]
    return result


def choice(name: str, query: str) -> Json:
    """A variable over a label's values, of which several may be chosen."""
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": query,
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        # Also matches series without the label.
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def dashboard(name: str, since: str, variables: list[Json], rows: dict[str, list[Json]]) -> Json:
    """Lays each row's panels out from left to right."""
    panels: list[Json] = []
    bottom = 0
    for title, members in rows.items():
        heading: Json = {"type": "row", "title": title, "collapsed": False, "panels": []}
        x, y = 0, bottom
        for member in [heading | {"gridPos": {"w": COLUMNS, "h": HEIGHTS["row"]}}, *members]:
            size = member["gridPos"]
            if x + size["w"] > COLUMNS:
                x, y = 0, bottom
            panels.append(member | {"id": len(panels) + 1, "gridPos": size | {"x": x, "y": y}})
            x, bottom = x + size["w"], max(bottom, y + size["h"])
    source = {"type": "datasource", "name": "datasource", "label": "Source", "query": "prometheus"}
    cluster = choice("cluster", "label_values(keel_source_stale, cluster)")
    return {
        "uid": f"keel-{name}",
        "title": f"Keel: {name}",
        "tags": ["keel"],
        "schemaVersion": 39,
        "refresh": "1m",
        "time": {"from": f"now-{since}", "to": "now"},
        "templating": {"list": [source, cluster, *variables]},
        "panels": panels,
    }
