"""The demo tells its whole story and leaves nothing behind."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from lab.system import free_ports, spawn
from lab.wait import PATIENCE

pytestmark = pytest.mark.operator


def test_the_demo_leads_to_the_recovered_records_and_cleans_up(tmp_path):
    admin = free_ports(4)
    command = ["env", f"TMPDIR={tmp_path}", sys.executable, "-m", "demo",
               "--admin-port", str(admin), "--port", str(admin + 1)]
    with spawn(command, stdout=subprocess.PIPE, text=True) as demo:
        story = "".join(itertools.takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
        children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()
        demo.terminate()
        assert demo.wait(PATIENCE) == 0, story
    for part in ("[0, 2, 4]", "3 commit markers, lag 0, 0 findings", "LOSS expired: orders-0 [5, 40)",
                 "LOSS reset_skip: orders-0 [40, 100)", "the 60 skipped records"):
        assert part in story
    assert len(children) == 3 and not any(Path("/proc", child).exists() for child in children)
    assert list(tmp_path.iterdir()) == []
