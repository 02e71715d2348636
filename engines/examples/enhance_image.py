"""python enhance_image.py DARK.jpg BRIGHT.jpg [MODEL]"""

import sys
from pathlib import Path

import cv2

import tpcnet

if len(sys.argv) < 3 or Path(sys.argv[2]).exists():
    sys.exit(f"{__doc__}\nThe output must be a new file.")
if (dark := cv2.imread(sys.argv[1])) is None:
    sys.exit(f"OpenCV cannot read {sys.argv[1]}")

enhancer = tpcnet.Enhancer(sys.argv[3] if len(sys.argv) > 3 else None)
cv2.imwrite(sys.argv[2], enhancer(dark[..., ::-1])[..., ::-1])  # OpenCV's arrays are BGR
print(f"enhanced by {enhancer.choice}")
