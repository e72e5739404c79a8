"""A small sign-up app to point the browser labs at.

python examples/signup/app.py [--port 8765] [--broken]
"""

import argparse
import contextlib
import html
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Seed Library</title>
<style>
  body {{ margin: 0; font: 18px/24px system-ui, sans-serif; background: #f3f6ef; color: #1d2b1f }}
  main {{ max-width: 360px; margin: auto; padding: 20px }}
  h1 {{ margin: 20px 0; font-size: 26px; line-height: 40px }}
  input, button {{ display: block; box-sizing: border-box; width: 100%; height: 48px;
    margin: 4px 0 20px; padding: 0 12px; border: 1px solid #5c7360; border-radius: 6px;
    font: inherit }}
  button {{ background: #2f6b3a; color: white }}
  [role=alert] {{ color: #a3261c }}
</style>
<main>{}</main>
"""
FORM = """<h1>Join the Seed Library</h1>
<form method="post" action="/join">
  <label>Name <input id="name" name="name" required></label>
  <label>Email <input id="email" name="email" type="email" required></label>
  <button type="submit">Sign up</button>
</form>"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        if address.path == "/":
            self.show(200, FORM)
        elif address.path == "/welcome":
            name = html.escape(parse_qs(address.query).get("name", ["friend"])[0])
            self.show(200, f"<h1>Welcome, {name}</h1><p>Your card is on its way.</p>")
        else:
            self.show(404, "<h1>No such page</h1>")

    def do_POST(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.server.broken:
            self.show(500, f'{FORM}<p role="alert">Something went wrong.</p>')
            return
        self.server.members.append({key: value for key, (value, *_) in parse_qs(form).items()})
        self.send_response(303)
        self.send_header("Location", f"/welcome?{form.partition('&')[0]}")
        self.end_headers()

    def show(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(PAGE.format(content).encode())

    def log_message(self, *arguments):
        pass


class App(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port, broken=False):
        super().__init__(("127.0.0.1", port), Handler)
        self.broken = broken
        self.members = []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the sign-up app on loopback.")
    parser.add_argument("--port", type=int, default=8765)
    parser.add_argument("--broken", action="store_true", help="make every sign-up fail")
    arguments = parser.parse_args()
    with App(arguments.port, arguments.broken) as app, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving http://127.0.0.1:{app.server_port}", flush=True)
        app.serve_forever()
