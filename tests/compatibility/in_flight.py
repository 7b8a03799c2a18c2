"""What `v3_in_flight/` was made from. The other fixtures share its time and passphrase."""

import random
from pathlib import Path

NOW = 1_800_000_000
PASSPHRASE = "correct horse"
OWN_TIMER = 86400
# A store keeps whole paths. This one leads into whichever folder a test works in.
DOWNLOADS = Path("/proc/self/cwd/downloads")
FOLDER = ("photos/sea.jpg", "photos/été/sun.jpg")
SIZES = {"film": 2 * 2**20 + 1, "dump": 2 * 2**20 + 2}


def contents(name):
    return random.Random(name).randbytes(SIZES.get(name, 3000))
