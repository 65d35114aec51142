"""A stand-in for the Hugging Face Hub that has one dataset, `org/reviews`."""

import hashlib
import json
import posixpath
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote


class Hub:
    def __init__(self):
        self.files, self.environment = {}, {}

    def entries(self):
        folders = {posixpath.dirname(name) for name in self.files} - {""}
        return [{"type": "directory", "path": path, "oid": "0"} for path in folders] + [
            {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for path, data in self.files.items()
        ]

    def answer(self, path, body, wanted):
        """A status, headers, and bytes or something to send as JSON."""
        api = "/api/datasets/org/reviews"
        if re.fullmatch(f"{api}(/revision/main)?", path):
            return 200, {}, {"id": "org/reviews"}
        if path == f"{api}/paths-info/main":
            return 200, {}, [e for e in self.entries() if e["path"] in parse_qs(body)["paths"]]
        if match := re.fullmatch(f"{api}/tree/main/?(.*)", path):
            found = [e for e in self.entries() if posixpath.dirname(e["path"]) == match[1]]
            return (200, {}, found) if found else (404, {"X-Error-Code": "EntryNotFound"}, {})
        if match := re.fullmatch("/datasets/org/reviews/resolve/main/(.*)", path):
            first, last = map(int, re.findall(r"\d+", wanted))
            return 206, {}, self.files[match[1]][first : last + 1]
        return 404, {"X-Error-Code": "RepoNotFound"}, {}

    def handler(hub):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
                path = unquote(self.path.partition("?")[0])
                status, headers, reply = hub.answer(path, body, self.headers.get("Range"))
                data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(data)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = respond

            def log_message(self, *args):
                pass

        return Handler
