"""Turns results into figure files and one self-contained report.html."""

import base64
import warnings
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.registry import load_study
from ecmsg.analysis.frame.results import Results
from ecmsg.analysis.frame.study import Answer, Block, Chart, File, Finding, Overview, Table, Unsound
from ecmsg.analysis.frame.wording import duration
from ecmsg.errors import InvalidInput

_UNSOUND_TITLE = "Unsound timing: some of these times are in an order that theory rules out"
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }}
h1 {{ margin: 2.5rem 0 0; }}
h2 {{ margin-top: 2.2rem; border-bottom: 1px solid #ddd; }}
a {{ color: #0072b2; }}
figure {{ margin: 1.5rem 0; overflow-x: auto; }}
img {{ max-width: 100%; max-height: 52rem; }}
figcaption, .about {{ color: #555; font-size: .9rem; }}
table {{ border-collapse: collapse; font-size: .88rem; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .25rem .7rem; text-align: left; border-bottom: 1px solid #e3e3e3; }}
th {{ border-bottom-color: #555; vertical-align: bottom; }}
td.digits {{ font-family: monospace; overflow-wrap: anywhere; min-width: 12rem; }}
.finding, .warning {{ border-left: 4px solid #0072b2; background: #f2f8fc; padding: .5rem 1rem; }}
ul.finding {{ padding-left: 2rem; }}
.warning {{ border-color: #d55e00; background: #fdf4ee; }}
</style>
{body}
</html>
"""


class Drawn(NamedTuple):
    """One study's share of a report."""

    study: str
    title: str
    headlines: list[str]
    """Any objection to the run's timing, and then its answer."""
    overviews: list[Overview]
    findings: list[str]
    figures: list[Path]
    html: str
    files: list[Path]


def draw(results: Results[Any], folder: Path, file_format: str = "png") -> Drawn:
    """Write the study's figures and files into `folder`, and return its part of the report."""
    study = load_study(results.study)
    shown: list[Block] = []
    figures: dict[Path, bytes] = {}
    files: dict[Path, bytes] = {}
    body: list[str] = []
    for title, section in study.sections.items():
        heading = f"<h2>{escape(title)}</h2>"
        try:
            with charts.house_style(), warnings.catch_warnings(action="ignore"):
                blocks = list(section(results.data))
                drawn = [block for block in blocks if isinstance(block, Chart)]
                if any(isinstance(block, Unsound) for block in blocks):
                    for chart in drawn:
                        chart.figure.suptitle(_UNSOUND_TITLE, color=charts.RED)
                images = {chart.name: charts.encode(chart.figure, "png") for chart in drawn}
                for chart in drawn:
                    figures[folder / f"{results.study}-{chart.name}.{file_format}"] = (
                        images[chart.name]
                        if file_format == "png"
                        else charts.encode(chart.figure, file_format)
                    )
        except (LookupError, ValueError, ArithmeticError) as error:
            if results.complete:
                raise InvalidInput(
                    f"the results of {results.study} lack usable samples for '{title}'",
                    hint=f"measure again: ecmsg analyze {results.study}",
                ) from error
            body += [
                heading,
                '<p class="warning">The run stopped before this part was measured.</p>',
            ]
            continue
        shown += blocks
        details = [block for block in blocks if not isinstance(block, Answer | Overview)]
        body += [heading] if details else []
        for block in details:
            if isinstance(block, File):
                files[folder / f"{results.study}-{block.name}"] = block.text.encode()
            else:
                body.append(_block_html(block, images))
    for path, content in (figures | files).items():
        path.write_bytes(content)
    headlines = [*_texts(shown, Unsound), *_texts(shown, Answer)]
    overviews = [block for block in shown if isinstance(block, Overview)]
    findings = _texts(shown, Finding)
    head = [
        f'<h1 id="{results.study}">{escape(study.title)}</h1>',
        f'<p class="about">{escape(study.source)}</p>',
        *(f"<p><strong>{escape(text)}</strong></p>" for text in headlines),
        *(_block_html(table, {}) for table in overviews),
        *_summary_html(results, findings),
    ]
    html = "\n".join(head + body)
    return Drawn(
        results.study, study.title, headlines, overviews, findings, [*figures], html, [*files]
    )


def _texts(blocks: Sequence[Block], kind: type[Finding]) -> list[str]:
    return [block.text for block in blocks if isinstance(block, Finding) and type(block) is kind]


def write_report(parts: Sequence[Drawn], folder: Path) -> Path:
    links = "".join(f'<li><a href="#{part.study}">{escape(part.title)}</a></li>' for part in parts)
    contents = [f"<nav><ul>{links}</ul></nav>"] if len(parts) > 1 else []
    title = parts[0].title if len(parts) == 1 else "Analysis"
    body = "\n".join(contents + [part.html for part in parts])
    path = folder / "report.html"
    path.write_text(_PAGE.format(title=escape(f"ecmsg: {title}"), body=body), encoding="utf-8")
    return path


def _summary_html(results: Results[Any], findings: Sequence[str]) -> Iterator[str]:
    if not results.complete:
        yield '<p class="warning">This run was interrupted. It shows what it had by then.</p>'
    elif results.quick:
        yield '<p class="warning">This was a quick run, with few samples.</p>'
    if findings:
        yield f'<ul class="finding">{"".join(f"<li>{escape(text)}</li>" for text in findings)}</ul>'
    command = f"ecmsg analyze {results.study} --seed {results.seed}"
    command += " --quick" if results.quick else ""
    command += f" --samples {results.samples}" if results.samples else ""
    command += f" --curve {results.curve}" if results.curve else ""
    command += f" --target {results.target}" if results.target else ""
    setting = "; ".join(
        f"{name} {value}" for name, value in {**results.machine, **results.versions}.items()
    )
    about = f"Started {results.started}, took {duration(results.seconds)}; {setting}."
    yield f'<p class="about"><code>{escape(command)}</code><br>{escape(about)}</p>'


def _block_html(block: str | Table | Chart | Finding, images: dict[str, bytes]) -> str:
    match block:
        case Finding(text):
            return f'<p class="finding">{escape(text)}</p>'
        case Chart(name, _, caption):
            source = f"data:image/png;base64,{base64.b64encode(images[name]).decode()}"
            image = f'<img alt="{escape(caption)}" src="{source}">'
            return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"
        case Table(caption, header, rows):
            lines = ["".join(f"<th>{escape(name)}</th>" for name in header)]
            lines += ["".join(_cell_html(str(cell)) for cell in row) for row in rows]
            table = f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
            return f"<figure><figcaption>{escape(caption)}</figcaption>{table}</figure>"
        case _:
            return f"<p>{escape(block)}</p>"


def _cell_html(text: str) -> str:
    unbroken = max(map(len, text.split()), default=0) > 20
    return f'<td class="digits">{escape(text)}</td>' if unbroken else f"<td>{escape(text)}</td>"
