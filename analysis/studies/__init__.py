"""Each study is one module here, or one folder whose `study.py` heads it.

To add one, define `STUDY` (`curves.py` is a short example), and name it in `frame/registry.py`.
Its `measure` function fills a typed struct as it goes. Its sections turn that struct into
paragraphs, tables, charts, files and findings, which `frame/study.py` defines. One of the findings
is the study's `Answer`. Sections see nothing else, so that `--from` can draw a saved run.
"""
