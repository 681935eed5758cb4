"""Certificates from openssl, and small servers on loopback that run in a thread."""

import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import needs


class Chain:
    """A root, an intermediate and a server for 127.0.0.1, as bare as old clusters have them."""

    def __init__(self, folder):
        self._folder = folder
        (folder / "bare.cnf").write_text("[req]\ndistinguished_name=none\n[none]\n")
        self.root = self._issue("root", None, "basicConstraints=CA:TRUE")
        self.intermediate = self._issue("intermediate", "root", "basicConstraints=CA:TRUE")
        own = self._issue("server", "intermediate", "subjectAltName=IP:127.0.0.1")
        own.write_text(own.read_text() + self.intermediate.read_text())
        self.stranger = self._issue("stranger", None, "basicConstraints=CA:TRUE")
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(own, own.with_suffix(".key"))

    def _issue(self, name, issuer, extension):
        words = "req -x509 -config bare.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        words += f" -subj /CN={name} -addext {extension} -keyout {name}.key -out {name}.crt"
        words += f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        command = [needs.program("openssl"), *words.split()]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True)
        return self._folder / f"{name}.crt"


class Handler(BaseHTTPRequestHandler):
    """Each request is noted in the server's `asked`."""

    def answer(self, status, body=b"", **headers):
        self.server.asked.append(f"{self.command} {self.path}")
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def content(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def log_message(self, *_):
        pass


class Proxy(Handler):
    """Tunnels to ports of this machine."""

    def do_CONNECT(self):
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.answer(200)
            threading.Thread(target=_copy, args=(self.connection, far), daemon=True).start()
            _copy(far, self.connection)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def serving(handler, chain=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if chain:
            server.socket = chain.context.wrap_socket(server.socket, server_side=True)
        server.asked = []
        server.url = f"{'https' if chain else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
