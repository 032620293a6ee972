from carscope.util.terminal import PlainLines


def test_plain_lines_give_the_time_left_at_the_pace_since_a_resumption(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    display = PlainLines()
    display.start("train")
    for clock[0], done in [(1, 40), (2, 41), (11, 45)]:
        display.advance(done, 100, "epochs")
    assert capsys.readouterr().err == "train: 45/100 epochs, 110 s left\n"
