"""A report as one web page that needs nothing else. Every value passes through `Plain` on its way in."""

import base64
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from bundlekit._report.html import charts, findings, overlap, sheets, tasks
from bundlekit._report.html.model import Content
from bundlekit._report.html.plain import Plain
from bundlekit._report.sections.overlap import percent
from bundlekit._util.units import counted, size_text
from bundlekit._util.version import VERSION


def render(content: Content) -> str:
    table = tasks.table_of(content, Plain(content.redact))
    style, script = _asset("page.css"), _asset("tasks.js") if table else ""
    return _template(content.redact).render(
        content=content,
        report=content.report,
        sheet=sheets.sheet_of(content.report, content.manifest),
        deliveries=sheets.delivery_sheets(content),
        notice=sheets.notice_of(content),
        groups=findings.groups_of(content.report.findings),
        table=table,
        version=VERSION,
        style=Markup(style),
        script=Markup(script),
        policy=Markup(_security_policy(style, script)),
    )


@cache
def _template(redact: Callable[[str], str]) -> jinja2.Template:
    plain = Plain(redact)
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=plain.value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        prose=plain.prose, short=plain.short, percent=percent, size=size_text, counted=counted, n="{:,}".format
    )
    environment.globals.update(
        charts=charts, ranges=overlap.ranges, where=overlap.where, named=overlap.named, noun=overlap.NOUNS
    )
    return environment.get_template("page.html")


@cache
def _asset(name: str) -> str:
    return (files(__name__) / "data" / name).read_text("utf-8")


def _security_policy(style: str, script: str) -> str:
    """Nothing may load, and only the page's own style and script apply."""
    rules = ["default-src 'none'", "base-uri 'none'", "form-action 'none'", f"style-src {_digest(style)}"]
    return "; ".join(rules + [f"script-src {_digest(script)}"] * bool(script))


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
