"""The table that fills in during a run, as a terminal emulator shows it."""

import fcntl
import os
import re
import struct
import subprocess
import termios

import pyte
import pytest
from runs import PROGRAM, TINY, kvstress

RUN = ["run", *TINY, "--threads", "1", "--tasks", "passkey", "--lengths", "400", "--out", "run"]
CELLS = ["--policies", "h2o,tova", "--budgets", "50%,20%"]
ENDLESS = ["--samples", "20000"]
MOST_FRAMES = 200


class Terminal:
    def __init__(self, folder, words, columns, rows):
        self.screen = pyte.HistoryScreen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.master, line = os.openpty()
        self.resize(columns, rows)
        self.process = subprocess.Popen(
            [PROGRAM, *words],
            cwd=folder,
            env={"TERM": "xterm", "HF_HUB_OFFLINE": "1"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
            **dict.fromkeys(["stdin", "stdout", "stderr"], line),
        )
        os.close(line)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def read(self):
        try:
            return os.read(self.master, 1 << 16)
        except OSError:  # The program has ended.
            return b""

    def until(self, pattern):
        """The screen, once a whole frame has left it matching."""
        for _ in range(MOST_FRAMES):
            self.stream.feed(data := self.read())
            if data.endswith(b"A\r") and re.search(pattern, self.text(), re.MULTILINE):
                return self.text()
        pytest.fail(f"the screen never showed {pattern}:\n{self.text()}")

    def to_the_end(self):
        """All that the program leaves behind, with what has scrolled away."""
        while data := self.read():
            self.stream.feed(data)
        self.process.wait()
        gone = ["".join(row[x].data for x in sorted(row)) for row in self.screen.history.top]
        return "\n".join([*gone, self.text()])


@pytest.fixture
def start(tmp_path):
    terminals = []

    def start(words, columns=100, rows=24):
        terminals.append(Terminal(tmp_path, words, columns, rows))
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.process.kill()
        terminal.process.wait()


def test_it_fills_in_and_ctrl_c_leaves_nothing_of_it(start):
    terminal = start(RUN + CELLS + ENDLESS)
    assert len(re.findall(r" 0 +\.\.\.$", terminal.until("tova 20%"), re.MULTILINE)) == 5
    screen = terminal.until(r"^tova 20% +[1-9]\d* +0\.0 \[0\.0, [\d.]+\] +0\.0 \[.*\] +0\.\d+x$")
    assert screen.count("score") == screen.count("Running llama") == 1
    os.write(terminal.master, b"\x03")
    left = terminal.to_the_end()
    assert "interrupted" in left
    assert "score" not in left and "tova" not in left


def test_a_resumed_run_starts_with_its_numbers(start, tmp_path):
    kvstress(tmp_path, *RUN, *CELLS, "--samples", "3")
    # With none right of three, Clopper and Pearson's bound is 1 - 0.025 ** (1 / 3).
    assert re.search(r"full +3 +0\.0 \[0\.0, 70\.8\]", start(RUN + CELLS + ENDLESS).until("full"))


@pytest.mark.parametrize(
    ("columns", "rows", "pattern"),
    [
        (30, 24, r"^tova 20% +\d+ +0\.0 +0\.0$"),
        (60, 6, r"^tova  50%: 0\.0  20%: 0\.0$"),
        (12, 4, "and 5 more"),
    ],
)
def test_a_small_terminal_gets_less_and_no_frame_scrolls_away(start, columns, rows, pattern):
    terminal = start(RUN + CELLS + ENDLESS, columns, rows)
    terminal.until(pattern)
    scrolled = len(terminal.screen.history.top)
    for _ in range(2):
        terminal.until(pattern)
    assert len(terminal.screen.history.top) == scrolled
    terminal.resize(100, 24)
    assert terminal.until(r"^tova 20% .*x$").count("tova") == 2


def test_notices_and_the_result_are_those_of_a_log(start, tmp_path):
    words = [*RUN, *CELLS, "--until-decided", "--max-drop", "0.05", "--samples", "40"]
    terminal = start(words)
    assert "This round" in terminal.until("tova 20%")
    left = terminal.to_the_end()
    (tmp_path / "log").mkdir()
    logged = kvstress(tmp_path / "log", *words)
    notices = re.sub(r"(?m)^passkey at length.*$", "", logged.stderr)
    assert "After 32 samples" in notices

    def words_of(text):
        return sorted(re.sub(r"Finished in .*", "", text).split())

    assert words_of(left) == words_of(notices + logged.stdout)
