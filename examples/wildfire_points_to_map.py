"""From inspection points to a map: cut chips, train a burn model, and run it beside the grader."""

from pathlib import Path

import geodamage

DATA = Path(__file__).parent.parent / "data"

geodamage.crop(
    DATA / "after.tif",
    DATA / "points.csv",
    size="24m",
    label_field="grade",
    label_map="binary",
    split="70/15/15",
    output="burn-chips",
    overwrite=True,
)
burn = geodamage.train(
    "wildfire-cnn",
    "burn-chips",
    output="burn.safetensors",
    overwrite=True,
    epochs=10,
    batch_size=8,
    settings={"chip.pixels": 48},
)
result = geodamage.infer(
    DATA / "after.tif",
    buildings=DATA / "points.csv",
    model=[burn, "damage"],
    output="wildfire-assessment",
    overwrite=True,
)
print(result.summary())
