"""Find flooded buildings in drone photos, each photo on its own.

python examples/flood_drone_photos.py PHOTO_OR_FOLDER...
"""

import sys

import geodamage

result = geodamage.infer(sys.argv[1:], model="flood", output="flood-assessment", overwrite=True)
for photo in result if isinstance(result, list) else [result]:
    mask = photo.run["masks"]["flood"]
    water = mask["shares"][mask["classes"].index("water")]
    print(f"{photo.folder}: {photo.buildings.flooded.sum()} flooded buildings, {water:.0%} water")
