"""A loopback TCP relay, which stands for a network link."""

import socket
import threading
from contextlib import suppress


class Relay:
    """While it is cut, nothing passes and nobody is told, as when a cable is pulled."""

    def __init__(self, port, rewrite=bytes):
        self._target, self._rewrite = ("127.0.0.1", port), rewrite
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._is_whole = threading.Event()
        self.cut, self.mend = self._is_whole.clear, self._is_whole.set

    def __enter__(self):
        self.mend()
        _in_thread(self._accept)
        return self

    def __exit__(self, *_):
        self.mend()
        _close(self._listener)

    def rerouted(self, url):
        return url.replace(f"127.0.0.1:{self._target[1]}", f"127.0.0.1:{self.port}")

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_thread(self._connect, self._listener.accept()[0])

    def _connect(self, client):
        self._is_whole.wait()
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            _in_thread(self._copy, server, client, bytes)
            self._copy(client, server, self._rewrite)

    def _copy(self, source, sink, rewrite):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(2**18)) and self._is_whole.wait():
                sink.sendall(rewrite(data))
        self._is_whole.wait()
        _close(sink)


def _in_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


def _close(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake its reader.
    connection.close()
