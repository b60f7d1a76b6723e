"""The examples of the README and of docs/, read from their text and shrunk so that they run in moments."""

import re
import shlex
from dataclasses import dataclass

from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(?P<language>python|sh)\n(?P<text>.*?)^```", re.M | re.S)
WIDTH, DEPTH, DEEPEST, NETWORKS = 32, 6, 10, 6
SMALLER = {
    r"(--width )\d+(,\d+)+": r"\g<1>8,16",
    r"\b(width[ =])\d+\b(?!,\d)": rf"\g<1>{WIDTH}",
    r"\b(depth[ =])(\d+)": lambda found: f"{found[1]}{min(int(found[2]), DEEPEST)}",
    r'"\d+x(\d+)-': lambda found: f'"{WIDTH}x{min(int(found[1]), DEEPEST)}-',
    r"(--networks )(\d+)": lambda found: f"{found[1]}{min(int(found[2]), NETWORKS)}",
    r"(--seeds (\d+)-)\d+": lambda found: f"{found[1]}{int(found[2]) + NETWORKS - 1}",
    r"(samples[ =])[\d.e*]+": r"\g<1>1",
    r"(--fresh )\S+": rf"\g<1>{WIDTH}x{DEPTH}",
    r"(--mse )\S+": r"\g<1>1e-5",
}
ADDED = {
    "train": "--epochs 1 --ensemble 1 --hidden 4 --device cpu",
    "fit": "--steps 1",
    "budget": f"--width {WIDTH} --depth {DEPTH} --networks 2",
    "score": "--networks 2",
}
"""Options that shrink a command. A later option overrides an earlier one."""


@dataclass(frozen=True)
class Example:
    """A block of Python, or one line of a shell."""

    text: str
    python: bool = False

    @property
    def words(self):
        return shlex.split(self.text, comments=True)

    def shrunk(self):
        text = self.text
        if self.python and "analytic.propagate" in text and ".zarr" not in text:
            return self  # the engine is quick, and needs its width
        for pattern, replacement in SMALLER.items():
            text = re.sub(pattern, replacement, text)
        if self.python or self.words[0] != "mlptruth":
            return Example(text, self.python)
        words = shlex.split(text, comments=True)
        if words[1] == "bake" and {"--seeds", "--seeds-file", "--networks"} & set(words):
            words[2:2] = ["--width", str(WIDTH), "--depth", str(DEPTH)]
        return Example(shlex.join([*words, *ADDED.get(words[1], "").split()]))


def examples_of(page):
    for block in BLOCK.finditer(page.read_text()):
        text = block["text"]
        if block["language"] == "python":
            yield Example(text, python=True)
        else:
            yield from (Example(line) for line in text.replace("\\\n", "").splitlines() if line.strip())
