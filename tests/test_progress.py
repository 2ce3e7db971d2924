import threading

from chd_jax.runtime import progress


def test_a_slow_step_shows_the_innermost_bar_and_quick_work_shows_nothing(capsys, monkeypatch):
    with progress.show_elapsed_time("quick"):
        progress.log_message("hello")
    assert capsys.readouterr().err == "hello\n"

    drawn = threading.Event()
    with (
        progress.show_elapsed_time("outer") as outer,
        progress.create_progress_bar("inner", 3, "part") as inner,
    ):
        for bar in (outer, inner):
            bar.delay = bar.mininterval = 0
        monkeypatch.setattr(inner, "sp", lambda text: "inner" in text and drawn.set())
        assert drawn.wait(30)
        assert "outer" not in capsys.readouterr().err
