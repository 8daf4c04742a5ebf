"""File formats: the registry, and the built-in formats in order of priority."""

from hypergraph_ar.data.formats import (
    arrays,
    azure_kinect,
    bvh,
    coco,
    ctrgcn,
    deeplabcut,
    fpha,
    holistic_arrays,
    kinetics,
    markers,
    matlab,
    matrix,
    mediapipe,
    mmpose,
    msr,
    ntu,
    nw_ucla,
    openpose,
    pose_table,
    pyskl,
    sbu,
    sleap,
    stgcn,
    ultralytics,
    video,
)
from hypergraph_ar.data.formats.registry import FORMATS, Format, Source, detect_format, register

__all__ = ["BUILTIN_FORMATS", "FORMATS", "Format", "Source", "detect_format", "register"]

# A file belongs to the first format that accepts it.
BUILTIN_FORMATS = (
    *(azure_kinect.FORMAT, holistic_arrays.FORMAT, markers.FORMAT, sleap.FORMAT),
    *(bvh.FORMAT, coco.FORMAT, deeplabcut.FORMAT, fpha.FORMAT, kinetics.FORMAT, matrix.FORMAT),
    *(mmpose.FORMAT, msr.FORMAT, ntu.FORMAT, nw_ucla.FORMAT, openpose.FRAME_LIST, openpose.FORMAT),
    *(ctrgcn.FORMAT, stgcn.FORMAT, sbu.FORMAT, video.VIDEO, video.FRAMES),
    *(ultralytics.SUMMARIES, ultralytics.LABELS),
    # fallback=True
    *(arrays.NPY, arrays.NPZ, matlab.FORMAT, arrays.JSON),
    *(mediapipe.FORMAT, pose_table.FORMAT, pyskl.FORMAT),
    # guess=True
    *(arrays.OTHER_JSON, pose_table.BARE_CSV, pose_table.BARE_TEXT, pyskl.PICKLE),
)
for _format in BUILTIN_FORMATS:
    register(_format)
