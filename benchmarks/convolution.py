"""The other convolutions of real networks, which take other algorithms than the usual 3 x 3."""

from benchmarks.dense import layer

# The arguments of Conv2d: channels in and out, filter, stride, padding, dilation and groups.
WORKLOADS = [
    layer("conv2d_stem", "Conv2d", (3, 64, 7, 2, 3), (8, 3, 224, 224), (8, 64, 112, 112)),
    layer("conv2d_stride2", "Conv2d", (64, 128, 3, 2, 1), (16, 64, 56, 56), (16, 128, 28, 28)),
    layer("conv2d_1x1", "Conv2d", (256, 64, 1), (8, 256, 56, 56), (8, 64, 56, 56)),
    layer("conv2d_depthwise", "Conv2d", (96, 96, 3, 1, 1, 1, 96), (16, 96, 56, 56)),
]
