"""python killed_command.py BASE OUT WORD...: run a command on copies of a store, killed later each time.

The word STORE stands for the copy. OUT/N is what is left by a kill just before the Nth change to a file.
"""

import sys

from cluster.cli import run
from tests.cluster.killed_writer import kill_at_every_step


def main(base, out, *words):
    def command(folder):
        return run([str(folder) if word == "STORE" else word for word in words])

    return kill_at_every_step(base, out, command)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
