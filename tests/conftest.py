import os
import sys
from pathlib import Path

TESTS = Path(__file__).parent
build = os.environ.setdefault("EMBEDSERVE_BUILD", str(TESTS.parent / "build"))
# Lets every test import the helpers beside this file, and the package that was built.
sys.path[:0] = [str(TESTS), f"{build}/python"]
os.environ.pop("EMBEDSERVE_TOKEN", None)
os.environ["PATH"] += ":/usr/sbin"  # For ip and nft.
