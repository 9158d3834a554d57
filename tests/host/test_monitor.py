import csv
import json
import socket
import threading
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.host_tools.monitor.log_parser import LogParser
from edgesmith.host_tools.monitor.view import summary_text
from edgesmith.host_tools.monitor.watch import monitor, read_inferences
from hypothesis import given
from hypothesis import strategies as st

RULE = "-" * 40


def result(label, percent, time="3783 us"):
    return f"{RULE}\r\n     Inference time: {time}\r\n     Detected: {label} ({percent}%)\r\n{RULE}\r\n"


LOG = (
    "CIFAR-10 example using a TensorFlow Lite Micro model.\r\nDetection threshold: 60%\r\n"
    + result("      bird", 65, "3783 ms")
    + result("ship      ", 100, "65 ms")
    + result("tabby cat (grey)", 7, "1500 µs")
    + result("No label detected", 0)
)
EXPECTED = [
    ("bird", 0.65, 3783),
    ("ship", 1.0, 65),
    ("tabby cat (grey)", 0.07, 1.5),
    ("No label detected", 0, 3.783),
]


def parse(*pieces):
    parser = LogParser()
    findings = [*map(parser.feed, pieces), parser.finish()]
    return [inference for found in findings for inference in found.inferences()]


def test_a_log_copied_from_a_web_page():
    assert parse(LOG.replace(" ", "\xa0").encode()) == EXPECTED


@contextmanager
def serving(*connections):
    """A port that sends each text over a connection of its own, once the host has opened it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = threading.Event()

        def serve():
            for number, data in enumerate(connections, 1):
                with server.accept()[0] as host:
                    done.wait(0.3)  # pyserial empties a port as it opens it
                    host.sendall(data)
                    done.wait(30 if number == len(connections) else 0.1)

        threading.Thread(target=serve, daemon=True).start()
        yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        done.set()


@pytest.mark.parametrize(
    "data",
    [
        LOG.encode(),
        LOG.replace("\r\n", "\n").encode(),
        LOG.replace("\r\n", "\r").encode(),
        LOG.replace("\r\n", "\r\r\n").encode(),
        LOG.replace("\r\n", "\r\n[12:00:01.250] ").encode(),
        LOG.replace("\r\n", "\x1b[0m\n\x1b[32m").encode(),
        LOG.replace("\r\n     Det", "\r\nI2C: retry\r\n     Det").encode(),
        LOG.encode("latin-1"),
        LOG.encode()[:-44],
    ],
)
def test_logs_as_terminals_save_them(data):
    assert parse(data) == EXPECTED
    assert parse(*(data[at : at + 1] for at in range(len(data)))) == EXPECTED


@given(st.integers(0, len(LOG)), st.integers(0, len(LOG)), st.binary(max_size=30))
def test_a_reset_in_the_middle_invents_no_result(cut, split, noise):
    data = LOG.encode()[:cut] + b"\xff" + noise + b"\r\n" + LOG.encode()
    found = parse(data[:split], data[split:])
    assert found[-4:] == EXPECTED
    assert found[:-4] == EXPECTED[: len(found) - 4]


def test_a_label_may_say_fault():
    findings = LogParser().feed(result("FAULT: outer race", 90).encode())
    assert (findings.labels, findings.faults) == (["FAULT: outer race"], [])


def test_a_time_is_never_paired_with_a_later_label():
    first, second = result("cat", 70, "1 ms"), result("dog", 80, "2 ms")
    lost = first.replace("Detected", "Det#cted") + second.replace("Inference", "Inf#rence")
    findings = LogParser().feed((lost + result("c\x01t", 70) + second).encode())
    assert (list(findings.inferences()), findings.damaged) == ([("dog", 0.8, 2)], 2)


def test_command_reports_and_records_a_log(edgesmith, tmp_path):
    log, record = tmp_path / "board.log", tmp_path / "results.csv"
    log.write_bytes((result("=cmd()", 90) + LOG).encode())
    found = json.loads(edgesmith("monitor", "--log", log, "--count", 2, "--record", record, "--json").stdout)
    assert found["inferences"] == [
        {"label": "=cmd()", "score": 0.9, "ms": 3.783},
        {"label": "bird", "score": 0.65, "ms": 3783},
    ]
    monitor(log=log, record=record)
    rows = list(csv.DictReader(record.read_text(encoding="utf-8").splitlines()))
    assert [row["label"] for row in rows] == ["'=cmd()", "bird", "'=cmd()", *(row[0] for row in EXPECTED)]

    monitor(log=log, record=tmp_path / "results.jsonl")
    last = json.loads((tmp_path / "results.jsonl").read_bytes().splitlines()[-1])
    assert last == {"time": None, "label": "No label detected", "score": 0, "ms": 3.783, "estimated": False}


def test_another_file_is_not_recorded_into(tmp_path):
    (tmp_path / "board.log").write_bytes(LOG.encode())
    (tmp_path / "mine.csv").write_bytes(b"a,b\n")
    with pytest.raises(EdgesmithError, match="not a recording"):
        monitor(log=tmp_path / "board.log", record=tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_bytes() == b"a,b\n"


def test_percentiles_and_counts(tmp_path):
    times = np.random.default_rng(0).integers(1000, 9999, 999)
    text = "".join(result("ab"[time % 2], 50, f"{time} us") for time in times)
    (tmp_path / "log").write_bytes(text.encode())
    summary = monitor(log=tmp_path / "log")
    expected = np.percentile(times, [0, 50, 90, 99, 100], method="inverted_cdf") / 1000
    assert list(summary.latency_ms().values()) == expected.tolist()
    assert summary.classes["b"] == (times % 2).sum()


def test_an_endless_line_takes_no_memory():
    parser, block = LogParser(), b"Inference time: 1 us " * 10_000
    tracemalloc.start()
    for _ in range(100):
        parser.feed(block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(block)


def test_it_outlives_unplugging(capsys):
    half = result("cat", 70, "1 ms").encode()
    with serving(half + half[:72], half[72:] + result("dog", 80, "2 ms").encode()) as port:
        assert list(read_inferences(port, count=2)) == [("cat", 0.7, 1), ("dog", 0.8, 2)]
    assert "is back" in capsys.readouterr().err


def test_a_wrong_baud_rate_is_named(capsys):
    with (
        serving(np.random.default_rng(0).bytes(500)) as port,
        pytest.raises(EdgesmithError, match="No result"),
    ):
        monitor(port, count=1, timeout=1)
    assert "baud rate (115200) looks wrong" in capsys.readouterr().err


def test_a_silent_board_is_named():
    with serving(b"") as port, pytest.raises(EdgesmithError, match=r"silent.*boot switch"):
        monitor(port, count=1, timeout=0.2)


def test_every_fault_is_counted_though_only_the_latest_are_kept(tmp_path):
    log = tmp_path / "board.log"
    log.write_text("FAULT: HardFault pc=0x00000400\n" * 250, encoding="utf-8")
    summary = monitor(log=log)
    assert summary.as_dict()["fault_count"] == 250 and "250 faults" in summary_text(summary)
