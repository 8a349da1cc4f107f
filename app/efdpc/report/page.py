"""The frame that every report shares: one HTML file that opens offline.

A report is a template that extends `page.html`. Text is escaped unless a template says otherwise,
and the page's own policy forbids every request and every script but those embedded here.
"""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from efdpc.report import figure_text, noise, wording
from efdpc.report.prose import prose
from efdpc_common.storage.files import replacing

_PACKAGE = "efdpc.report"


def write_page(
    path: Path,
    template: str,
    *,
    package: str = _PACKAGE,
    with_plotly: bool = True,
    **context: object,
) -> None:
    """Render `template` with `context`, and write the page to `path`.

    The template is in the `templates` folder of `package`, and may use those of this package too.
    A page with no `chart` in it can do without plotly.js, which takes several megabytes.
    """
    page_template = _environment(package).get_template(template)
    scripts = _scripts(with_plotly)
    # The page's content security policy lets a script run only if it lists that script's hash.
    hashes = [b64encode(sha256(script.encode()).digest()).decode() for script in scripts]
    page = page_template.render(scripts=scripts, hashes=hashes, **context)
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))  # A file's name need not be valid Unicode.


def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(_PACKAGE)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # A browser cannot parse NaN as JSON, so it is an error here rather than an empty chart there.
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    environment.filters |= wording.FILTERS | figure_text.FILTERS | noise.FILTERS
    environment.filters["prose"] = prose
    environment.globals |= noise.SENTENCES
    return environment


def _scripts(with_plotly: bool) -> list[str]:
    """Read the scripts that a page embeds."""
    ours = files(_PACKAGE) / "templates"
    sources = [ours / "theme.js", ours / "page.js"]
    if with_plotly:
        sources += [files("plotly") / "package_data/plotly.min.js", ours / "charts.js"]
    return [source.read_text(encoding="utf-8") for source in sources]
