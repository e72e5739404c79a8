"""A TCP relay in front of the tests' own Postgres, which can fail as a network does."""

import contextlib
import select
import socket
import threading


class Relay:
    def __init__(self, postgres):
        self._target = postgres.host, postgres.port
        self._server = socket.create_server(("127.0.0.1", 0))
        self._open = True
        self._threads = []
        self.flowing = threading.Event()
        """Clear it, and all that is sent waits, with no sign to either end."""
        self.flowing.set()
        self.lose_answer_to = None
        """The next request that holds these bytes is done, but its connection breaks."""

    def before(self, url):
        return url.replace(f":{self._target[1]}/", f":{self._server.getsockname()[1]}/")

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *error):
        self._open = False
        self.flowing.set()
        for thread in self._threads:
            thread.join()

    def _start(self, work, *arguments):
        self._threads.append(thread := threading.Thread(target=work, args=arguments))
        thread.start()

    def _accept(self):
        with self._server:
            while self._open:
                if select.select([self._server], [], [], 0.05)[0]:
                    self._start(self._carry, self._server.accept()[0])

    def _carry(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            while self._open:
                for source in select.select([client, server], [], [], 0.05)[0]:
                    self.flowing.wait()
                    if not (data := source.recv(1 << 16)):
                        return
                    (server if source is client else client).sendall(data)
                    if source is client and self.lose_answer_to and self.lose_answer_to in data:
                        self.lose_answer_to = None
                        server.recv(1)
                        return
