import pytest

# Another processor rounds otherwise, and a few steps of training enlarge that.
ROUNDING = 1e-3


def differences(now, then, tolerance=1e-9, place=""):
    """Where `now` has lost or changed what `then` said. It may have more fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        pairs = {key: (now.get(key, "(missing)"), value) for key, value in then.items()}
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        pairs = dict(enumerate(zip(now, then, strict=True)))
    else:
        wanted = pytest.approx(then, tolerance, tolerance) if isinstance(then, float) else then
        return [] if now == wanted else [f"{place}: {then!r:.200} is now {now!r:.200}"]
    return [
        found
        for key, pair in pairs.items()
        for found in differences(*pair, tolerance, f"{place}/{key}")
    ]


def rows_by_name(report_items):
    return {item["name"]: item["rows"] for item in report_items}


def lost_rows(now, then):
    """Of two reports' rows by name. A report may gain rows, and fill cells that were empty."""
    return [
        f"{name} has lost {row}"
        for name, rows in then.items()
        for row in map(_lasting, rows)
        if not any(row.items() <= new.items() for new in now.get(name, []))
        and all(differences(new, row) for new in now.get(name, []))
    ]


def _lasting(row):
    """An interval over seeds is not stored: it is computed on reading, by today's method."""
    computed = ("low", "high") if (row.get("runs") or 0) > 1 else ()
    return {key: cell for key, cell in row.items() if cell is not None and key not in computed}


def losses(series, after, count=None):
    by_step = {int(step): loss for step, loss in series["loss"].items()}
    return [by_step[step] for step in sorted(by_step) if step > after][:count]


def attributed(old_rows, probe_summary):
    """What a stored probe says today. These are too weak for a verdict, and give their score."""
    score = probe_summary["f1/ftg/layer_lr"]
    return [{"produced": row["produced"], "probe_f1": score, "verdict": None} for row in old_rows]
