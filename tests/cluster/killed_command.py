"""python killed_command.py BASE OUT WORD...: run a command on copies of a store, killed later each time.

The word STORE stands for the copy. OUT/N is what is left by a kill just before the Nth change to a file.
"""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

from cluster.cli import run
from cluster.reports import store  # noqa: F401 (once, and not in each child)
from cluster.stores import copying  # noqa: F401
from tests.cluster.killed_writer import die_before


def main(base, out, *words):
    sys.dont_write_bytecode, os.fsync = True, lambda _: None  # a kill loses nothing that is not synced
    for step in count():
        folder = shutil.copytree(base, Path(out, str(step)))
        if (child := os.fork()) == 0:
            die_before(step)
            os._exit(run([str(folder) if word == "STORE" else word for word in words]))
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
