"""One node of a cluster: runs a list of commands, each with a process group of its own."""

import json
import os
import sys
from pathlib import Path

import torch.distributed as dist

from rollforge.cli.main import run

for arguments, variables in json.loads(Path(sys.argv[1]).read_text()):
    os.environ.update(variables)
    if run(arguments) == 1:
        sys.exit(1)
    dist.barrier()
    dist.destroy_process_group()
