"""`make freeze`: add what is public now to what every later release must keep.

It refuses to take anything away. Stored samples are made once for each version of the package.
"""

import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from released.sampling import make_samples
from released.surface import surface

HERE = Path(__file__).parent
SURFACE, SAMPLES = HERE / "surface.txt", HERE / "samples"


def main():
    kept = SURFACE.read_text().splitlines() if SURFACE.exists() else []
    SURFACE.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
    if not (target := SAMPLES / version("efdpc")).exists():
        with TemporaryDirectory() as scratch:
            make_samples(Path(scratch))
            unwanted = shutil.ignore_patterns("*.html", "tmp", "lock", "running", "*-shm")
            shutil.copytree(scratch, target, ignore=unwanted)


if __name__ == "__main__":
    main()
