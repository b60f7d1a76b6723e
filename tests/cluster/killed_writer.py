"""python killed_writer.py BASE OUT NEW: repeat one commit on copies of a store, killed later each time.

NEW is a pickle of the network, spec and contents.
OUT/N is what the writer leaves when it is killed just before its Nth change to the file system.
"""

import gc
import os
import pickle
import shutil
import signal
import sys
import tempfile
from itertools import count
from pathlib import Path

from truth.store import history
from truth.store.storage import LocalStorage
from truth.store.tree import Store


def die_before(step):
    steps = count()

    def hook(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def kill_at_every_step(base, out, work):
    """The children are forks of a process that has done the work once, and so has imported all of it."""
    os.fsync = lambda _: None  # a kill loses nothing that is not synced
    with tempfile.TemporaryDirectory() as rehearsal:
        work(shutil.copytree(base, rehearsal, dirs_exist_ok=True))
    gc.freeze()
    for step in count():
        folder = shutil.copytree(base, Path(out, str(step)), copy_function=shutil.copyfile)
        if (child := os.fork()) == 0:
            die_before(step)
            os._exit(work(folder))
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            return status


def main(base, out, new):
    network, spec, contents = pickle.loads(Path(new).read_bytes())
    history.GRACE_SECONDS = 0

    def commit(folder):
        store = Store(LocalStorage(Path(folder)))
        store.register(network, spec.key, spec)
        store.commit(network.name, spec.key, contents)
        return 0

    return kill_at_every_step(base, out, commit)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
