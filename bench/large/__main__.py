"""Race the large jobs on the default device: `python -m bench.large [--small] [name ...]`."""

import json
import sys

from bench.large import race
from bench.large.common import size

size.small = "--small" in sys.argv
names = [word for word in sys.argv[1:] if not word.startswith("--")]
if "--one" in sys.argv:
    print(json.dumps(race.race(*names)))
else:
    race.main(names, size.small)
