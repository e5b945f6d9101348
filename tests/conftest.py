import os
import sys
from pathlib import Path

# Lets every test import the helpers beside this file.
sys.path.insert(0, str(Path(__file__).parent))
os.environ.setdefault("EMBEDSERVE_BUILD", str(Path(__file__).parents[1] / "build"))
