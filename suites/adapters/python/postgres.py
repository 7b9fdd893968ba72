"""`postgres.py start` makes a PostgreSQL in $PGDATA that listens only on a socket in $PGHOST. `stop` ends it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# Debian keeps the server's programs off PATH.
DEBIAN = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: -float(folder.parent.name))


def pg_ctl(*arguments: str) -> None:
    program = shutil.which("pg_ctl", path=os.pathsep.join([os.environ["PATH"], *map(str, DEBIAN)]))
    if program is None:
        sys.exit("PostgreSQL is not installed: there is no `pg_ctl` on PATH. On Debian, `apt install postgresql`.")
    # It refuses to run as root. In a user namespace root has another number, even where no other user exists.
    disguise = ["unshare", "--user", "--map-user=1", "--ipc"] if os.geteuid() == 0 else []
    if status := subprocess.run([*disguise, program, *arguments], check=False).returncode:
        sys.exit(status)


if sys.argv[1] == "start":
    pg_ctl("initdb", "--silent", "--options=--username=postgres --auth=trust --encoding=UTF8 --no-sync")
    with Path(os.environ["PGDATA"], "postgresql.conf").open("a") as settings:
        settings.write(f"listen_addresses = ''\nunix_socket_directories = '{os.environ['PGHOST']}'\n")
        settings.write("dynamic_shared_memory_type = mmap\nfsync = off\n")
    pg_ctl("start", "--silent")
elif Path(os.environ["PGDATA"], "postmaster.pid").exists():
    pg_ctl("stop", "--silent", "--mode=immediate")
