"""python enhance_video.py DARK.mp4 BRIGHT.avi [MODEL]"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import tpcnet

if len(sys.argv) < 3 or Path(sys.argv[2]).exists():
    sys.exit(f"{__doc__}\nThe output must be a new file.")
if not (dark := cv2.VideoCapture(sys.argv[1])).isOpened():
    sys.exit(f"OpenCV cannot read {sys.argv[1]}")


def frames() -> Iterator[np.ndarray]:
    while (frame := dark.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


enhancer = tpcnet.Enhancer(sys.argv[3] if len(sys.argv) > 3 else None)
size = int(dark.get(cv2.CAP_PROP_FRAME_WIDTH)), int(dark.get(cv2.CAP_PROP_FRAME_HEIGHT))
motion_jpeg = cv2.VideoWriter.fourcc(*"MJPG")
bright = cv2.VideoWriter(sys.argv[2], motion_jpeg, dark.get(cv2.CAP_PROP_FPS), size)
for frame in enhancer.frames(frames()):
    bright.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
bright.release()
