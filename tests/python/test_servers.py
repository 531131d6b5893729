import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import kvstress

SAMPLES = {"model": "tiny", "lengths": 400, "samples": 3}


@pytest.fixture
def keys():
    """The Authorization headers that the server has seen."""
    return set()


@pytest.fixture
def url(keys):
    """Of a server that is right under /right, wrong under /wrong, and sends Ctrl-C under /stuck."""
    probes = kvstress.probes(ids=True, **SAMPLES)
    answers = {(*p["context_ids"], *p["question_ids"]): p["answer"][0] for p in probes}
    is_over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            ids = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
            keys.add(self.headers["Authorization"])
            if self.path.startswith("/stuck"):
                os.kill(os.getpid(), signal.SIGINT)
                is_over.wait()
                return
            text = answers[tuple(ids)] if self.path.startswith("/right") else "no"
            choice = {"text": text, "finish_reason": "stop"}
            self.send_response(200)
            self.end_headers()
            reply = {"choices": [choice], "usage": {"prompt_tokens": len(ids)}}
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        is_over.set()
        server.shutdown()


def test_servers_are_run_and_gated_but_not_explained(url):
    endpoints = {"full": f"{url}/right/v1", "q4": f"{url}/wrong/v1"}
    result = kvstress.run(endpoint=endpoints, out="run", trust_remote_code=False, **SAMPLES)
    assert {c["policy"]: c["value"] for c in result.cells() if c["is_main"]} == {"full": 1, "q4": 0}
    assert kvstress.gate(result, max_drop=0.05, observed=True).verdict == "fail"
    with pytest.raises(kvstress.Error, match="came from a server"):
        kvstress.explain(result)


def test_only_the_calls_own_endpoints_get_a_key(url, keys, monkeypatch):
    monkeypatch.setenv("KVSTRESS_API_KEY", "ours")
    kvstress.run(endpoint={"full": f"{url}/right/v1"}, out="run", **SAMPLES)
    assert keys == {"Bearer ours"}
    keys.clear()
    kvstress.run(config="run/report.json", out="again")
    assert keys == {None}


def test_ctrl_c_ends_the_wait_for_a_server(url):
    with pytest.raises(KeyboardInterrupt):
        stuck = {"full": f"{url}/stuck/v1"}
        kvstress.run(endpoint=stuck, concurrency=1, timeout=30, retries=0, out="run", **SAMPLES)
    assert not kvstress.load("run").finished
