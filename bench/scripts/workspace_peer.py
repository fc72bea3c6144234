import json
import sys

import pyhf

from bench.scripts import data

name, backend = sys.argv[1:]
pyhf.set_backend(backend)
specification, patch = (json.loads(path.read_text()) for path in data.workspace(name))
workspace = pyhf.Workspace(specification)
model = workspace.model(patches=[patch])
observed, expected = pyhf.infer.hypotest(
    1.0, workspace.data(model), model, return_expected_set=True
)
print(observed, expected)
data.answer(observed, expected)
