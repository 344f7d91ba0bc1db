"""The service in docs/serving.md, under gunicorn on the loopback interface."""

import http.client
import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving_tools import DOCS, PATIENCE, finish, needs_fork, started

import fastfusion as ff

pytestmark = pytest.mark.slow


@pytest.fixture
def service(tmp_path):
    """Runs the page's own code and command, and gives a function that posts one request."""
    settings = pytest.importorskip("gunicorn.config").make_settings()
    page = (DOCS / "serving.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code, encoding="utf-8")
    with started("train.py", cwd=tmp_path) as training:
        finish(training)

    command = re.search(r"^gunicorn .*", page, re.MULTILINE)[0]
    assert "--preload --workers 2 --threads 4" in command
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = command.replace("127.0.0.1:8000", f"fd://{listener.fileno()}").split()
        arguments += ["--access-logfile", "access.log", "--access-logformat", "%(p)s"]
        arguments += ["--no-control-socket"] * ("control_socket_disable" in settings)

        def post(body):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=PATIENCE)
            try:
                connection.request("POST", "/", body if isinstance(body, str) else json.dumps(body))
                response = connection.getresponse()
                return response.status, json.load(response)
            finally:
                connection.close()

        with started("-m", *arguments, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            yield post
            server.terminate()
            errors = server.communicate(timeout=PATIENCE)[1]
    assert errors.count("Booting worker") == 2, errors
    assert "Traceback" not in errors, errors


@needs_fork
def test_its_answers_equal_the_batch_results(service, tmp_path):
    model = ff.load(tmp_path / "model.ffm")
    profiles = ff.datasets.load_digits_ensemble()[0][:300].astype(float)
    profiles[::3, 2] = profiles[::5, 6] = np.nan  # members that timed out
    expected = [
        (200, {"label": label, "probabilities": row})
        for label, row in zip(model.predict(profiles).tolist(), model.predict_proba(profiles).tolist(), strict=True)
    ]
    bodies = [
        {name: None if np.isnan(row[0]) else row.tolist() for name, row in zip(model.member_names_, rows, strict=True)}
        for rows in profiles
    ]

    def workers_seen():
        return len(set((tmp_path / "access.log").read_text().split()))

    deadline = time.monotonic() + PATIENCE
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(service, bodies)) == expected
        while workers_seen() < 2 and time.monotonic() < deadline:
            assert list(pool.map(service, bodies)) == expected
    assert workers_seen() == 2

    for body, message in [
        ({**bodies[1], "model 3": [10.0] * 10}, "member 'model 3', class 0 is 10.0"),
        ({**bodies[1], "model 9": [0.1] * 10}, "model 9"),
        ({}, "every member is absent"),
        ("{", "Expecting"),
        ({name: [row] for name, row in bodies[1].items()}, "one profile"),
    ]:
        status, answer = service(body)
        assert status == 400
        assert message in answer["error"]
    assert service(bodies[0]) == expected[0]
