"""python killed_writer.py BASE OUT: repeat one commit on copies of a store, killed one step later each time.

OUT/N is what the writer leaves when it is killed just before its Nth change to the file system.
"""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

from sampling import Spec
from tests.harness import contents, uneven_network
from truth.store import history
from truth.store.tree import Store


def die_before(step):
    steps = count()

    def hook(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def main(base, out, samples):
    network, spec = uneven_network(), Spec(stats="means")
    new = contents(network, spec, int(samples))
    history.GRACE_SECONDS, sys.dont_write_bytecode = 0, True
    for step in count():
        folder = shutil.copytree(base, Path(out, str(step)))
        if (child := os.fork()) == 0:
            store = Store.for_writing(folder)
            die_before(step)
            store.register(network, spec.key, spec)
            store.commit(network.name, spec.key, new)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
