"""What every HTML page shares: one offline file, built on the templates in `assets/parts`."""

import html
import urllib.parse
from typing import Any

import jinja2

from chd_jax.report import evidence, layout, palette, wording
from chd_jax.report.about import About


def render_document(template: str, about: About, data: Any, **values: Any) -> str:
    """Fills a template that extends `parts/base.html`. Its script reads `data` as `DATA`."""
    page = _create_environment().get_template(template).render(about=about, data=data, **values)
    # A file name that is not UTF-8 can reach the title as lone surrogates.
    return page.encode(errors="replace").decode()


def embed_in_notebook(page: str, height: int = 720) -> str:
    """A page as `_repr_html_` returns it, in a frame that keeps it apart from the notebook."""
    return (
        f'<iframe title="Report" sandbox="allow-scripts" srcdoc="{html.escape(page)}" '
        f'style="width: 100%; height: {height}px; border: 0"></iframe>'
    )


def format_view_link(**view: object) -> str:
    """The address of a view of the page, as view.js reads it."""
    return "#" + urllib.parse.urlencode(view)


def _create_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("chd_jax.report", "assets")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters.update(
        percent=wording.format_percent, span=wording.format_span, thousands="{:,}".format
    )
    environment.globals.update(
        count=wording.format_count,
        evidence=evidence,
        link_to=format_view_link,
        palette=palette,
        spacing=layout.SPACING,
        read_asset=lambda name: loader.get_source(environment, name)[0],
    )
    return environment
