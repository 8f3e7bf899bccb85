"""Writes the samples of the current version: `python -m tests.released.record_state`.

Run it on the code that is released, and never change that version's folder afterwards. Its
marks.yaml is not written here, since most marks are made only on the way to a cloud.
"""

import getpass
import json
import re
import socket
import sys
import tempfile
import time
from pathlib import Path

from skyhop.base.version import VERSION
from tests.lab.user import REPOSITORY, User
from tests.released import formats, homes, story


def sample_home(folder):
    user = User(folder)
    try:
        story.play(user)
        moment = time.time()
        texts = {
            "state.sql": homes.dump_database(user.state / "state.db"),
            "files.txt": homes.dump_files(folder, [user.state, folder / "laptop"]),
        }
        answers = {q: json.loads(story.ask(user, f"{q} -o json", moment)) for q in story.QUESTIONS}
    finally:
        user.leave()
    assert all(answers.values()), "The story leaves a listing empty."
    texts["answers.json"] = json.dumps({"moment": moment, "answers": answers}, indent=1) + "\n"
    return {name: homes.without_machine(text, folder) for name, text in texts.items()}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        texts = sample_home(Path(scratch).resolve())
    private = socket.gethostname(), getpass.getuser(), scratch, sys.prefix, REPOSITORY, Path.home()
    for name, text in texts.items():
        for word in map(str, private):
            if re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text):
                sys.exit(f"{name} would hold {word}. Have `without_machine` take it out.")
    texts["migrations.txt"] = "\n".join([*formats.migration_digests(), ""])
    texts["shapes.txt"] = "\n".join([*formats.shapes(), ""])
    release = Path(__file__).with_name(VERSION)
    release.mkdir(exist_ok=True)
    for name, text in texts.items():
        (release / name).write_text(text)
    print(f"Wrote {', '.join(texts)} in {release.relative_to(REPOSITORY)}.")


if __name__ == "__main__":
    main()
