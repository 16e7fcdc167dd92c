"""The recipes of docs/watching.md, taken from that page and run against our own broker."""

import configparser
import functools
import http.server
import io
import os
import queue
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import soundfile

from tests.support import COMMAND, RATE, ok
from tests.test_docs import blocks, shell_lines
from tests.watch import plant
from tests.watch.plant import PATIENCE, RULE, kinds, of, parse, record_all, sound

pytestmark = pytest.mark.slow

PAGE = blocks("docs/watching.md")
FILES = {
    block.mark.removeprefix("file: "): block.text for block in PAGE if block.mark.startswith("file")
}
EVENTS, DASHBOARD = (block.text for block in PAGE if block.mark == "not run: needs a broker")
MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")


class Broker:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address, self._settings = f"-h 127.0.0.1 -p {self.port}", folder / "mosquitto.conf"
        self._settings.write_text(f"listener {self.port} 127.0.0.1\nallow_anonymous true\n")

    @contextmanager
    def running(self):
        with subprocess.Popen([MOSQUITTO, "-c", self._settings], stderr=subprocess.PIPE) as child:
            try:
                assert any(b"running" in line for line in child.stderr)
                self._subscribe("plant/#", "-c", "-i", "test", "-E")  # messages are kept for it
                yield self
            finally:
                child.kill()

    def _subscribe(self, topic, *options):
        command = ["mosquitto_sub", *self.address.split(), "-t", topic, "-q", "1", *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout

    def received(self, count):
        return parse(self._subscribe("plant/#", "-c", "-i", "test", "-N", "-C", str(count)))

    def retained(self, topic):
        return parse(self._subscribe(topic, "-N", "-C", "1"))

    def named_in(self, text):
        assert "-h broker.example" in text
        return text.replace("-h broker.example", self.address)


@pytest.fixture
def broker(tmp_path):
    if not (MOSQUITTO and shutil.which("mosquitto_pub")):
        pytest.skip("needs Debian's packages mosquitto and mosquitto-clients")
    return Broker(tmp_path)


@pytest.fixture
def follow(pump, broker, tmp_path, monkeypatch):
    """Runs a recipe on a folder with one fault, and gives its lines."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(pump, "pump.asd")
    record_all(tmp_path / "recordings", "nnfff", "f" + "n" * 70)

    def run(recipe):
        [(_, *words)] = shell_lines(broker.named_in(recipe).replace("/recordings", "recordings"))
        return parse(ok(*words, *RULE, "--once").out)

    return run


def test_events_reach_the_broker(broker, follow):
    with broker.running():
        lines = follow(EVENTS)
        events = broker.received(2)
    assert kinds(events) == ["raised", "cleared"]
    assert events == [line for line in lines if line["type"] != "window"]


def test_an_alarm_waits_for_a_broker_that_is_away(broker, follow):
    lines = follow(EVENTS)
    assert "Connection refused" in of(lines, "problem")[0]["text"]
    with broker.running():
        assert follow(EVENTS) == []
        assert broker.received(2) == of(lines, "raised") + of(lines, "cleared")


def test_a_dashboard_gets_the_windows_and_the_latest_message(broker, follow, monkeypatch):
    monkeypatch.setattr(
        "asdpool.watch.outputs.command.HOLD_UP_SECONDS", PATIENCE
    )  # on a starved machine
    with broker.running():
        lines = follow(DASHBOARD)
        assert broker.received(len(lines)) == lines
        assert broker.retained("plant/pump/latest") == lines[-1:]


@pytest.fixture
def root(tmp_path, pump):
    """A folder that stands for /, with asdpool and the three machines' detectors."""
    for folder in ("opt/asdpool/bin", "etc/asdpool", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    script(tmp_path / "opt/asdpool/bin/asdpool", f'{shlex.join(COMMAND)} "$@" {shlex.join(RULE)}')
    for name in ("pump1", "fan2", "press3"):
        shutil.copy(pump, tmp_path / f"etc/asdpool/{name}.asd")
    return tmp_path


def script(path, command):
    path.write_text(f"#!/bin/sh\nexec {command}\n")
    path.chmod(0o755)


def moved(text, root):
    return re.sub(r"(?<=[= ])/(?=opt/|etc/|var/|recordings/)", f"{root}/", text)


def service(root):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(moved(FILES["asdpool@.service"], root).replace("\\\n", " "))
    return unit["Service"]


def start(root, name, settings):
    """Runs ExecStart, with its specifier and variables replaced as systemd.service(5) says."""
    unit = {key: value.replace("%i", name) for key, value in service(root).items()}
    pairs = [*unit["environment"].split(), *moved(settings, root).splitlines()]
    variables = dict(pair.split("=", 1) for pair in pairs)
    del variables["NUMBA_CACHE_DIR"]  # every test would compile the kernels
    words = []
    for word in shlex.split(unit["execstart"]):
        if whole := re.fullmatch(r"\$(\w+)", word):
            words += shlex.split(variables.get(whole[1], ""))
        else:
            words.append(re.sub(r"\$\{(\w+)\}|\$\$", lambda m: variables.get(m[1], "$"), word))
    (home := Path(unit["workingdirectory"])).mkdir(parents=True, exist_ok=True)
    variables |= {"PATH": f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    variables |= {"PYTHONPATH": str(Path(__file__).parents[2])}
    return Unit(words, cwd=home, env=os.environ | variables)


class Unit(plant.Process):
    """Its end kills what is left of it, as KillMode=mixed does."""

    def __init__(self, words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.child = subprocess.Popen(words, start_new_session=True, **pipes, **options)
        self.lines, self._queue = [], queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def status(self):
        self.child.wait(PATIENCE)
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        return self.end()

    def __exit__(self, *details):
        if self.child.returncode is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        super().__exit__(*details)


def wav(pattern):
    buffer = io.BytesIO()
    soundfile.write(buffer, sound("unit", pattern), RATE, format="WAV")
    return buffer.getvalue()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs Debian's package systemd")
def test_systemd_accepts_the_unit(root):
    def verify(text):
        (root / "asdpool@.service").write_text(text)
        command = ["systemd-analyze", "verify", root / "asdpool@pump1.service"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        return done.returncode, [line for line in done.stderr.splitlines() if "asdpool" in line]

    text = FILES["asdpool@.service"]
    assert verify(text) == (0, [])
    assert verify(text.replace("Restart=on-failure", "Restart=on-fault"))[1]
    unit = service(root)
    assert (unit["restart"], unit["killmode"]) == ("on-failure", "mixed")


@pytest.mark.parametrize("ended", ["recorder", "watch"])
def test_a_dead_recorder_fails_the_unit_and_sigterm_does_not(root, broker, ended):
    (root / "sound.wav").write_bytes(wav("nnfffff"))
    os.mkfifo(root / "endless")
    script(root / "bin/arecord", f"cat '{root}/sound.wav' '{root}/endless'")
    with broker.running(), start(root, "pump1", broker.named_in(FILES["pump1.env"])) as unit:
        raised = unit.until("raised")
        assert broker.received(2)[1] == raised
        watch = psutil.Process(unit.child.pid)
        assert watch.cmdline()[: len(COMMAND)] == COMMAND
        # The other child is the event's command, which may end at any moment.
        recorder = min(watch.children(), key=psutil.Process.create_time)
        (watch if ended == "watch" else recorder).terminate()
        status = unit.status()
    expected = (0, "signal") if ended == "watch" else (2, "lost")
    assert (status, of(unit.lines, "stopped")[0]["why"]) == expected
    assert raised["machine"] == "pump1"
    home = root / "var/lib/asdpool/pump1"
    assert "Not watching" in (home / "report.html").read_text(encoding="utf-8")
    assert [Path(line["path"]).parent for line in of(unit.lines, "kept")] == [home / "kept"]


@pytest.mark.skipif(not shutil.which("arecord"), reason="needs Debian's package alsa-utils")
def test_arecord_is_heard_and_finds_its_settings_in_the_units_home(root):
    (raw := root / "sound.raw").write_bytes(plant.pcm(sound("unit", "nnfffff")))
    (home := root / "var/lib/asdpool/pump1").mkdir(parents=True)
    device = f'pcm.played {{ type file slave.pcm null file "/dev/null" infile "{raw}" }}'
    (home / ".asoundrc").write_text(device)
    settings = FILES["pump1.env"].replace("plughw:CARD=Pump1", "played")
    assert "-t raw" in settings  # or it would end at 2 GiB
    with start(root, "pump1", settings.partition("--on-event")[0]) as unit:
        assert unit.until("raised")["start"] == 4


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs Debian's package ffmpeg")
def test_a_network_stream_is_heard_until_it_ends(root):
    (root / "sound").write_bytes(wav("nnfffff"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = FILES["fan2.env"].replace("fan2.example", f"127.0.0.1:{server.server_port}")
        assert settings != FILES["fan2.env"]
        with start(root, "fan2", f"{settings}no_proxy=127.0.0.1") as unit:
            assert unit.status() == 2
        server.shutdown()
    assert (len(of(unit.lines, "window")), len(of(unit.lines, "raised"))) == (7, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_a_folder_needs_no_recorder(root):
    record_all(root / "recordings/press3", "nnfffff")
    with start(root, "press3", FILES["press3.env"]) as unit:
        assert unit.until("started")["budget"] == "1/week"
        unit.until("raised")
        unit.child.terminate()
        assert unit.status() == 0
