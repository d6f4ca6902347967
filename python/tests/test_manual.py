"""Every Python program of the manual runs. Those that start a process group run under torchrun."""

import re
import socket
import sys

import pytest
from support import ROOT, run

PROGRAMS = {
    f"{page.stem}-{nth}": text
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for nth, text in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


def test_both_pages_have_programs():
    assert {"python-0", "pytorch-0"} <= PROGRAMS.keys()


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_runs(name, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAMS[name])
    launcher = []
    if "init_process_group" in PROGRAMS[name]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-port {port}".split()
    assert "Traceback" not in run(sys.executable, *launcher, program, cwd=tmp_path).stderr
