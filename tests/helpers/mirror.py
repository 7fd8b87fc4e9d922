"""A loopback download mirror."""

import http.server


class MirrorHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files` with Range support, and sends only `server.sent_fraction` of each file."""

    def do_GET(self):
        if (content := self.server.files.get(self.path.lstrip("/"))) is None:
            self.send_error(404)
            return
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.server.requested_offsets.append(offset)
        start = self.server.get_start(offset)
        if start >= len(content):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : int(len(content) * self.server.sent_fraction)])

    def log_message(self, *_):
        pass
