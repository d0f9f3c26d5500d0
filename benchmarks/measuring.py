"""Each measurement is a fresh process, with a fresh store."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / ".venv/peers/bin/python"


def measure(script, url, *arguments, store=None, python=sys.executable, **variables):
    """The numbers that the script prints."""
    # Here and not in the system's temporary folder, which is often in memory.
    with tempfile.TemporaryDirectory(dir=HERE) as folder:
        command = [python, HERE / script, url, store or f"{folder}/a.db", *map(str, arguments)]
        output = subprocess.check_output(command, env=os.environ | variables)
        return [float(number) for number in output.split()]
