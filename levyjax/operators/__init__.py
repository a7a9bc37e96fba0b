"""Linear measurement operators."""

from levyjax.operators.base import Composition, Operator, check_linear
from levyjax.operators.image import Blur, Downsample, FourierLines
from levyjax.operators.signal import Convolution, Identity, Mask, Matrix, PartialFourier

__all__ = [
    "Blur",
    "Composition",
    "Convolution",
    "Downsample",
    "FourierLines",
    "Identity",
    "Mask",
    "Matrix",
    "Operator",
    "PartialFourier",
    "check_linear",
]
