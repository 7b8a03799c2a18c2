import pytest

from ecmsg.analysis.frame import charts


@pytest.fixture(autouse=True)
def rough_figures(monkeypatch):
    """Every figure is still drawn, but small and unarranged, which takes a third of the time."""
    encode = charts.encode

    def roughly(figure, file_format):
        figure.set_layout_engine(None)
        return encode(figure, file_format)

    monkeypatch.setattr(charts, "encode", roughly)
    monkeypatch.setitem(charts._STYLE, "savefig.dpi", 30)
