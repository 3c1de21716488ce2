"""The application behind a subscriber: prints one line of JSON for each POST that it answers.

SIGUSR1 makes it refuse the sender of the latest request from then on, with status 503. It answers
400 to a body that has the word "poison".
"""

import argparse
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOCK = threading.Lock()
SENDERS: list[str] = []
REFUSED: set[str] = set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            return
        ip, port = self.client_address
        token = self.headers["Plantmesh-Fencing-Token"]
        with LOCK:
            SENDERS[:] = [ip]
            status = 503 if ip in REFUSED else 400 if b"poison" in body else 204
            line = {
                "sender": f"{ip}:{port}",
                "path": self.path,
                "lease": self.headers["Plantmesh-Lease"],
                "token": token and int(token),
                "status": status,
                "body": json.loads(body),
            }
            print(json.dumps(line), flush=True)
        self.send_response_only(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ip")
    parser.add_argument("port", type=int)
    arguments = parser.parse_args()
    signal.signal(signal.SIGUSR1, lambda *_: REFUSED.update(SENDERS))
    server = ThreadingHTTPServer((arguments.ip, arguments.port), Handler)
    print(json.dumps("listening"), flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
