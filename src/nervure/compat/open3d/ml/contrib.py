"""`open3d.ml.contrib`."""

from nervure.points import iou_3d_cpu, iou_bev_cpu, subsample, subsample_batch

# In Open3D these also take and return NumPy arrays, and give the same numbers.
iou_3d_cuda, iou_bev_cuda = iou_3d_cpu, iou_bev_cpu

__all__ = ["iou_3d_cpu", "iou_3d_cuda", "iou_bev_cpu", "iou_bev_cuda", "subsample", "subsample_batch"]
