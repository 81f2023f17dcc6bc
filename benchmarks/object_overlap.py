"""Print the mean IoU of label 1 with the object, which is 255 in the ground truth. The value 128 is ignored.

python object_overlap.py TRUTH_DIRECTORY RESULT_DIRECTORY...
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image


def compute_iou(result: Path, truth_directory: Path) -> float:
    predicted = np.asarray(Image.open(result)) == 1
    truth = np.asarray(Image.open(truth_directory / f"{result.name.split('.')[0]}.png").convert("L"))
    return (predicted & (truth == 255)).sum() / ((predicted & (truth == 0)) | (truth == 255)).sum()


if __name__ == "__main__":
    truth_directory, *directories = map(Path, sys.argv[1:])
    print(
        np.mean(
            [
                compute_iou(result, truth_directory)
                for directory in directories
                for result in directory.glob("*.labels.png")
            ]
        )
    )
