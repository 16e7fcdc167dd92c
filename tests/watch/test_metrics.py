"""`--metrics`: the file, what node_exporter makes of several, and the manual's alert rules."""

import json
import math
import shutil
import socket
import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from asdpool import AsdpoolError
from asdpool.watch.outputs import metrics
from asdpool.watch.outputs.metrics import MetricsFile
from tests.watch.plant import LONG_AGO, PATIENCE, RULE, of, once, record_all
from tests.watch.staged import MONDAY, Stage, full_disk
from tests.watch.test_recipes import FILES

EXPORTER = shutil.which("prometheus-node-exporter")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "SOONEST_SECONDS", 0.0)
    return tmp_path / "pump.prom"


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(path):
    found = samples(path.read_text(encoding="utf-8"))
    status = [sample.labels["status"] for sample in found if sample.value and "status" in sample[1]]
    return {sample.name.removeprefix("asdpool_"): sample.value for sample in found} | {
        "status": status
    }


def test_the_file_has_the_latest_window_also_after_a_run_that_hears_nothing(pump, folder, tmp_path):
    record_all(folder, "nfff")
    options = [*RULE, "--state", tmp_path / "state", "--metrics", folder / "pump.prom"]
    last = of(once(pump, folder, *options), "window")[-1]
    expected = {"score": last["score"], "threshold": last["threshold"], "status": ["alarm"]}
    expected |= {"alarm_open": 1, "alarm_acknowledged": 0}
    expected["last_sound_timestamp_seconds"] = LONG_AGO + 4
    assert values(folder / "pump.prom") == expected
    assert [line["type"] for line in once(pump, folder, *options)] == ["open"]
    assert values(folder / "pump.prom") == expected


def test_the_file_follows_the_watch_and_outlives_a_full_disk(path):
    def now(*names):
        stage.outputs.tick()
        return [values(path)[name] for name in names]

    with Stage(MetricsFile(path)) as stage:
        assert now("status", "last_sound_timestamp_seconds") == [[], 0]
        stage.window(status="off", score=None)
        assert now("status", "score") == [["off"], pytest.approx(math.nan, nan_ok=True)]
        stage.alarm(), stage.send("acknowledged"), stage.send("silence", seconds=10.0)
        assert now("status", "alarm_open", "alarm_acknowledged") == [["silence"], 1, 1]
        with full_disk():
            stage.alarm(kind="cleared")
            assert now("alarm_open") == [1]
        assert "--metrics failed" in stage.problems()
        assert now("alarm_open") == [0]


def test_another_file_is_refused(path):
    path.write_text("# HELP backup_age_seconds Mine.\n")
    with pytest.raises(AsdpoolError, match="is not a file of metrics"):
        Stage(MetricsFile(path))


@pytest.mark.slow
@pytest.mark.skipif(not EXPORTER, reason="needs Debian's package prometheus-node-exporter")
def test_node_exporter_takes_a_dozen_files_side_by_side(tmp_path):
    for number, name in enumerate(["pump"] * 9 + [None, 'a "b"\\\n\udcff', "Kühler"]):
        with Stage(MetricsFile(tmp_path / f"{number}.prom"), machine=name) as stage:
            stage.window(score=float(number))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [EXPORTER, f"--web.listen-address={address}", "--collector.disable-defaults"]
    command += ["--collector.textfile", f"--collector.textfile.directory={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as exporter:
        try:
            assert any(b"Listening on" in line for line in exporter.stderr)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://{address}/metrics", timeout=PATIENCE) as answer:
                found = samples(answer.read().decode())
        finally:
            exporter.kill()
    assert [s.value for s in found if s.name == "node_textfile_scrape_error"] == [0]
    assert sorted(s.value for s in found if s.name == "asdpool_score") == list(range(12))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Debian's package prometheus")
@pytest.mark.parametrize(
    ("story", "alerts"),
    [
        ("healthy", []),
        ("off", []),
        ("raised", ["MachineAlarm"]),
        ("acknowledged", []),
        ("sensor-fault", ["MachineNotHeard"]),
        ("quiet", ["MachineNotHeard"]),
        ("killed", ["WatchSilent"]),
        ("unplugged", ["WatchSilent"]),
    ],
)
def test_the_manuals_rules_fire_on_what_a_watch_writes(path, tmp_path, story, alerts):
    """A sample every 10 minutes for 2 hours, in which the `story` begins after the first hour."""
    series = {}
    with Stage(MetricsFile(path)) as stage:
        for minute in range(61 if story == "unplugged" else 121):
            status = (
                story if minute > 60 and story in ("off", "sensor-fault", "quiet") else "normal"
            )
            if minute % 10 == 0 and not (story == "killed" and minute > 60):
                stage.window(60.0 * minute, status=status)
            if minute == 70 and story in ("raised", "acknowledged"):
                stage.alarm(MONDAY), stage.send(story if story == "acknowledged" else "gap")
            stage.outputs.tick()
            for line in path.read_text().splitlines():
                if not line.startswith("#"):
                    name, value = line.rsplit(" ", 1)
                    series.setdefault(name, []).append(value)
    inputs = [{"series": name, "values": " ".join(row)} for name, row in series.items()]
    firing = 'count by (alertname, watch) (ALERTS{alertstate="firing"})'
    fired = [{"labels": f'{{alertname="{name}",watch="pump"}}', "value": 1} for name in alerts]
    checks = [{"expr": firing, "eval_time": "60m", "exp_samples": []}]
    checks += [{"expr": firing, "eval_time": "120m", "exp_samples": fired}]
    tests = [{"interval": "1m", "input_series": inputs, "promql_expr_test": checks}]
    (tmp_path / "asdpool.yml").write_text(FILES["asdpool.yml"])
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["asdpool.yml"], "tests": tests}))
    for words in ("check metrics", "check rules asdpool.yml", "test rules test.yml"):
        command, given = ["promtool", *words.split()], path.read_text()
        done = subprocess.run(command, input=given, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
