import io

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from report_frames import AWKWARD, FIT, make_about, make_window

from chd_jax.report import layout, style
from chd_jax.report.figures import plot_curves, plot_rescaling, plot_what_if
from chd_jax.report.timeline import plot_timeline


def get_points(ax, label):
    (scatter,) = [artist for artist in ax.collections if artist.get_label() == label]
    return np.asarray(scatter.get_offsets())


def forecasts(times, effects):
    """The distilled events raise each mark's intensity from 1 by its effect."""
    raised = 1 + np.outer(np.ones_like(times), effects)
    return {"whole history": raised, "distilled": raised, "left": np.ones_like(raised)}


def test_a_timeline_puts_each_event_in_its_lane():
    ax = Figure().add_subplot()
    assert plot_timeline(make_window("ldldt", marks="bacba"), make_about(simulated=True), ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "c"]
    assert get_points(ax, "distilled").tolist() == [[0.25, 0], [0.75, 1]]
    assert get_points(ax, "left").tolist() == [[0, 1], [0.5, 2]]
    assert get_points(ax, "target").tolist() == [[1, 0]]
    assert ax.get_xticklabels()[3].get_text() == "cut\n2024-03-01 12:00:00"
    assert ax.texts[0].get_text().startswith("These events are simulated")


@pytest.mark.parametrize("gaps", [[0, 1, 600_000, 1, 0], [0, 0, 0], [1e-9]])
def test_ties_and_bursts_stay_apart(gaps):
    x = layout.compute_positions(np.cumsum([0, *gaps]))
    assert (x[0], x[-1]) == (0, 1)
    assert np.diff(x).min() > 0.02


def test_distilled_and_target_marks_keep_their_lanes_in_a_crowd():
    marks = [f"m{number:02}" for number in range(100)]
    placed = layout.compute_layout(make_window("l" * 98 + "dt", marks), dated=True)
    assert len(placed.lane_names) == layout.MAX_LANES
    names = [placed.lane_names[lane] for lane in placed.lane[-3:]]
    assert names == ["87 more marks", "m98", "m99"]
    assert placed.cut in placed.ticks


@pytest.mark.filterwarnings("error")
def test_users_text_stays_text_and_no_global_state_changes():
    has_cjk_font = len(style.get_literal_text_style()["fontfamily"]) > len(
        matplotlib.rcParams["font.family"]
    )
    marks = [mark if mark.isascii() or has_cjk_font else "x" for mark in AWKWARD]
    window = make_window("ldtttt", marks, sequence="$a_$", time=["$a_$"] * 6)
    about = make_about(notes=("$a_$",))
    times = np.linspace(0, 20_000, 5)
    before = matplotlib.rcParams.copy()
    timeline = plot_timeline(window, about).figure
    what_if = plot_what_if(times, forecasts(times, [0] * 6), marks, window, about)
    for figure in (timeline, what_if, plot_rescaling(FIT | {"name": "$a_$"})):
        figure.savefig(io.BytesIO(), dpi=40)  # Raises on bad maths, and warns of a missing glyph.
        assert figure.canvas.manager is None
    assert {label.get_text() for label in timeline.axes[0].get_yticklabels()} == set(marks)
    assert [ax.get_title("left") for ax in what_if.axes] == marks[2:]
    assert matplotlib.rcParams.copy() == before


def test_what_if_shows_the_marks_that_matter_in_a_readable_unit():
    times = np.linspace(0, 7200, 5)
    window = make_window("dttt", marks="afff")
    rates = forecasts(times, [0, 0, 1, 3, 2, 0])
    figure = plot_what_if(times, rates, "abcdef", window, make_about())
    assert [ax.get_title("left") for ax in figure.axes] == ["f", "d", "e", "c"]
    assert get_points(figure.axes[0], "real target")[:, 0].tolist() == [1, 2]
    assert figure.axes[1].get_xlabel() == "Time after the cut (h)"
    ends = {line.get_label(): line.get_xydata()[-1].tolist() for line in figure.axes[1].lines}
    assert ends == {"whole history": [2, 14_400], "distilled": [2, 14_400], "left": [2, 3600]}


def test_what_if_follows_a_geometric_grid():
    times = np.geomspace(1e-3, 1e3, 20)
    window, about = make_window("dt", marks="aa"), make_about(dated=False)
    (ax,) = plot_what_if(times, forecasts(times, [1]), ["a"], window, about).axes
    assert ax.get_xscale() == "symlog"


def test_curves_have_a_panel_a_measure_and_skip_missing_losses():
    curves = pl.DataFrame(
        {
            "stage": ["model", "model", "distiller"],
            "step": [0, 10, 0],
            "train_loss": [None, 2.0, None],
            "validation_loss": [3.0, 2.5, 1.0],
        }
    )
    model, _, size = plot_curves(curves).axes
    assert [line.get_xydata().tolist() for line in model.lines] == [[[10, 2]], [[0, 3], [10, 2.5]]]
    assert (size.get_title("left"), size.lines[0].get_xydata().tolist()) == ("Distiller", [[0, 1]])
    assert "size" in size.get_ylabel()


def test_rescaling_plots_the_quantiles_in_the_kolmogorov_smirnov_band():
    (ax,) = plot_rescaling(FIT).axes
    assert ax.lines[-1].get_xydata()[50] == pytest.approx([0.5, 0.5**1.1])
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert abs(y - x) == pytest.approx(1.358 / 1200**0.5, rel=1e-3)
