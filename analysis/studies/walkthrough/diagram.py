"""Butterfield's figure 3: the messages between Alice, the server and Bob."""

from matplotlib.figure import Figure

from ecmsg.analysis.frame import charts

_ALICE, _SERVER, _BOB = 0, 1, 2
_SEALED = "nonce, ciphertext, tag, r, s"
# Each row of the picture: from whom, to whom, and what. To oneself is work that nobody sees.
_ROWS = (
    [(_ALICE, _ALICE, "picks $d_A$;  $Q_A = d_A·G$"), (_BOB, _BOB, "picks $d_B$;  $Q_B = d_B·G$")],
    [(_ALICE, _SERVER, "Alice, $Q_A$"), (_BOB, _SERVER, "Bob, $Q_B$")],
    [(_SERVER, _ALICE, "$Q_B$, on request"), (_SERVER, _BOB, "$Q_A$, on request")],
    [(_ALICE, _ALICE, "key from $h·d_A·Q_B$"), (_BOB, _BOB, "key from $h·d_B·Q_A$")],
    [(_ALICE, _ALICE, "encrypts with AES-EAX;\nsigns with $d_A$")],
    [(_ALICE, _SERVER, _SEALED)],
    [(_BOB, _SERVER, "any messages?")],
    [(_SERVER, _BOB, _SEALED)],
    [(_SERVER, _SERVER, "deletes the message"), (_BOB, _BOB, "decrypts;\nverifies with $Q_A$")],
)


def message_diagram() -> Figure:
    figure, (axes,) = charts.panels(size=(7.0, 4.8))
    for place, name in enumerate(("Alice", "Server", "Bob")):
        axes.plot([place, place], [-0.7, len(_ROWS) - 0.3], color=charts.GREY, linewidth=0.9)
        axes.text(place, -0.9, name, ha="center", weight="bold", size=11)
    box = {"boxstyle": "round,pad=0.35", "facecolor": "#e8f2f9", "edgecolor": charts.BLUE}
    arrow = {"arrowstyle": "-|>", "color": charts.RED, "shrinkA": 7, "shrinkB": 1}
    for row, events in enumerate(_ROWS):
        for sender, receiver, text in events:
            if sender == receiver:
                axes.text(sender, row, text, ha="center", va="center", bbox=box)
            else:
                axes.annotate("", (receiver, row + 0.1), (sender, row + 0.1), arrowprops=arrow)
                axes.text((sender + receiver) / 2, row - 0.05, text, ha="center")
    axes.set(xlim=(-0.45, 2.45), ylim=(len(_ROWS) - 0.2, -1.4))
    axes.set_axis_off()
    return figure
