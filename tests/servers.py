"""OpenAI-compatible servers on loopback: one that follows a script, and the real `transformers serve`."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace


@contextmanager
def serving(respond):
    """`respond(path, body, headers)` gives a status and a document. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, document = respond(self.path, json.loads(body or "{}"), self.headers)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(b"" if document is None else json.dumps(document).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def scripted(reply):
    """`reply(request)` gives the text, or a status code to fail with. Yields the `url` and the `requests` seen."""
    requests = []

    def respond(_, body, headers):
        content = body["messages"][0]["content"]
        parts = [{"text": content}] if isinstance(content, str) else content
        request = SimpleNamespace(**body, key=headers["Authorization"], parts=parts)
        request.text = "".join(part.get("text", "") for part in parts)
        requests.append(request)
        if isinstance(answer := reply(request), int):
            return answer, {"error": {"message": f"no good: {request.key}"}}
        ending = "length" if answer.endswith("...") else "stop"
        choice = {"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": ending}
        return 200, {"choices": [choice], "usage": {"completion_tokens": len(answer.split())}}

    with serving(respond) as url:
        yield SimpleNamespace(url=f"{url}/v1", requests=requests)


@contextmanager
def transformers_serve(model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    server = subprocess.Popen([Path(sys.executable).with_name("transformers"), "serve", model, *flags])
    try:
        for _ in range(1200):
            assert server.poll() is None
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()
