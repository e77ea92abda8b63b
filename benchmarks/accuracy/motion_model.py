"""Moving-object IoU over events of the `motion` model, on real recordings and on fresh simulated scenes.

python benchmarks/accuracy/motion_model.py [MODEL] [DOMEL_FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import evseg

model = sys.argv[1] if len(sys.argv) > 1 else "motion"
domel = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(__file__).parents[3] / "shared/data/domel"

print("| data | IoU of moving events |\n|---|---|")
for path in sorted(domel.glob("*.mat")):
    print(f"| {path.stem} (real) | {list(evseg.evaluate(path, model).iou.values())[1]:.3f} |")
with tempfile.TemporaryDirectory() as folder:
    scenes = evseg.simulate("motion", folder, scenes=40, seed=2027)
    print(f"| 32 new scenes (simulated) | {evseg.evaluate(scenes, model, split='train').iou['moving']:.3f} |")
