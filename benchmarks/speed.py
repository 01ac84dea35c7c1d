"""Time every feature, through the API and the command line, beside its peer or baseline.

    pip install ".[bench]" && rtiplan stan install
    python benchmarks/speed.py [area ...]

Each area is a script speed_AREA.py, and runs in a process of its own.
"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).parent
    areas = sys.argv[1:] or sorted(p.stem.removeprefix("speed_") for p in folder.glob("speed_*.py"))
    failed = []
    for area in areas:
        print(f"\n## {area}", flush=True)
        if subprocess.run([sys.executable, folder / f"speed_{area}.py"], check=False).returncode:
            failed.append(area)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)
