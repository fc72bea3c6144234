import sys
import warnings

import gofjax as gj
from bench.scripts import data

warnings.simplefilter("ignore", gj.GofjaxWarning)  # which would be that toys are safer
test = gj.cls(gj.histfactory(*data.workspace(sys.argv[1])), 1.0, method="asymptotic")
print(test)
data.answer(test.observed, list(test.expected.values()))
