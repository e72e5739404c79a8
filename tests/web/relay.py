"""A TCP relay on loopback whose connections a test can cut, as a tunnel's would be."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.target_port = self.server_address[1], target_port
        self.down = False
        self._sockets = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *error):
        self.cut()
        self.shutdown()
        self.server_close()

    def cut(self):
        self.down = True
        for it in self._sockets:
            _hang_up(it)

    def finish_request(self, client, address):
        if self.down:
            return
        with socket.create_connection(("127.0.0.1", self.target_port)) as target:
            self._sockets += [client, target]
            back = threading.Thread(target=_copy, args=(target, client), daemon=True)
            back.start()
            _copy(client, target)
            back.join()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
