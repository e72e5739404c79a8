"""A throw-away Postgres server, for tests and benchmarks. It needs only the standard library."""

import functools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

USER = "playcall"
PASSWORD = "not-a-real-password"
_NOBODY = 65534
_OWN_PROGRAMS = Path(__file__).parents[2] / ".tools/postgres/bin"


class Postgres:
    """A server that runs for a ``with`` block, with its files in a new folder under ``parent``.

    It listens on ``host``, which may be several addresses with commas between, and takes the
    password from anywhere. ``settings`` are those of postgresql.conf; the rest are its defaults.
    """

    def __init__(self, host="127.0.0.1", *, parent=None, **settings):
        self.host = host.split(",")[0]
        with socket.create_server((self.host, 0)) as free:
            self.port = free.getsockname()[1]
        self._parent = parent
        self._settings = {"listen_addresses": host, "unix_socket_directories": "", **settings}
        self.process = None

    def url(self, *, host=None, port=None, **options):
        query = "&".join(f"{name}={value}" for name, value in options.items())
        address = f"{host or self.host}:{port or self.port}"
        return f"postgresql://{USER}:{PASSWORD}@{address}/postgres" + (query and f"?{query}")

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir=self._parent))
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def start(self):
        """Return once it takes connections."""
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = self._spawn("postgres", "-D", "data", "-p", str(self.port), *settings)
        while not self._is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"Postgres did not start:\n{self.log}")
            time.sleep(0.02)

    def stop(self, *, crash=False):
        """With ``crash`` it writes nothing more, and so must recover from its log."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _create(self):
        (self.folder / "password").write_text(PASSWORD)
        if "user" in _not_as_root()[1]:
            os.chown(self.folder, _NOBODY, _NOBODY)
        options = ["--no-sync", "--encoding=UTF8", "--locale=C", "--pwfile=password"]
        if self._spawn("initdb", "-D", "data", "-U", USER, *options).wait():
            raise RuntimeError(f"initdb failed:\n{self.log}")
        (self.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")

    def _is_ready(self):
        try:
            lines = (self.folder / "data/postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return lines[:1] == [str(self.process.pid)] and lines[-1].strip() == "ready"

    def _spawn(self, name, *arguments):
        prefix, user = _not_as_root()
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [*prefix, program(name), *arguments],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **user,
            )


def program(name):
    """The path of one of Postgres's programs: those that `make` installed, or the machine's."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [_OWN_PROGRAMS, *debian, *os.get_exec_path()]
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return found
    raise RuntimeError(f"Postgres's {name} is not installed: run `make .tools/.postgres`")


@functools.cache
def _not_as_root():
    """Postgres refuses to run as root. In a user namespace it can still reach root's folders."""
    if os.geteuid():
        return [], {}
    unshare = ["unshare", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}"]
    if shutil.which("unshare") and not subprocess.call(
        [*unshare, "true"], stderr=subprocess.DEVNULL
    ):
        return unshare, {}
    return [], {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
