"""Installs from a git URL, as the README says one can."""

import sys
import sysconfig

from tests.lab.user import REPOSITORY


def test_a_git_url_installs_every_file_and_the_command(user, git):
    source, site = user.work / "skyhop.git", user.work / "site"
    git("init", "--bare", source)
    inside = f"--git-dir={source}", f"--work-tree={REPOSITORY}", "-c", "core.compression=0"
    git(*inside, "add", "--", *(f":/{name}" for name in ("pyproject.toml", "README.md", "src")))
    git(*inside, "commit", "-m", "Add everything")
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site
    user("install", *offline, f"git+{source.as_uri()}", program=(sys.executable, "-m", "pip"))

    committed = git(f"--git-dir={source}", "ls-tree", "-r", "--name-only", "HEAD:src").out.split()
    assert "skyhop/py.typed" in committed
    assert [name for name in committed if not (site / name).is_file()] == []
    # With -S, the editable install of the checkout is out of sight.
    path = f"{site}:{sysconfig.get_path('purelib')}:{sysconfig.get_path('platlib')}"
    command = sys.executable, "-S", site / "bin/skyhop"
    assert "launch" in user("--help", program=command, env={"PYTHONPATH": path}).out
