"""Copy a folder of images/ and labels/, or of patients, with each patient's header turned by its own 20° to 70°.

python -m tests.benchmarks.tilt DATA/acdc tilted/
"""

import re
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation

if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    for path in source.glob("*/*.nii.gz"):
        image, random = nib.load(path), np.random.default_rng(int(re.search(r"\d+", path.name)[0]))
        axis = random.normal(size=3)
        turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * random.uniform(20, 70), degrees=True)
        affine = np.eye(4)
        affine[:3, :3] = turn.as_matrix() * image.header.get_zooms()[:3]
        (out / path.parent.name).mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj), affine), out / path.parent.name / path.name)
