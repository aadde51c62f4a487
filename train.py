"""The command line of a checkout: `python train.py fit --config configs/ppo/hopper.yaml`."""

import importlib.util
import sys
from pathlib import Path

# Register this folder as `rollforge`, so that a copy of the tree runs its own code.
root = Path(__file__).resolve().parent
spec = importlib.util.spec_from_file_location("rollforge", root / "__init__.py")
assert spec is not None and spec.loader is not None
sys.modules["rollforge"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["rollforge"])

if __name__ == "__main__":
    from rollforge.cli.main import main

    sys.path[:] = [entry for entry in sys.path if entry != str(root)]  # our `envs` must not hide the user's
    main()
