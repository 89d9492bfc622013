"""Grade buildings from imagery of both dates, then write the report and explain two grades.

    python examples/hurricane_before_after.py AFTER BEFORE

With no arguments it runs on the synthetic sample.
"""

import sys
from pathlib import Path

import geodamage

DATA = Path(__file__).parent.parent / "data"
after, before = sys.argv[1:] or (DATA / "after.tif", DATA / "before.tif")

result = geodamage.infer(after, pre=before, output="hurricane-assessment", overwrite=True)
print(result.summary())
print(*geodamage.report(result, scale="fema", overwrite=True), sep="\n")
doubtful = result.buildings.nsmallest(2, "confidence")
print(geodamage.explain(result, ids=doubtful.building_id.tolist(), overwrite=True))
