"""The Python equivalent of each C type, with which mypy checks calls to the kernels."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Int: TypeAlias = int
Key: TypeAlias = int
Float: TypeAlias = float
Double: TypeAlias = float
FloatBits: TypeAlias = Any

Byte1D: TypeAlias = NDArray[np.uint8]
Byte2D: TypeAlias = NDArray[np.uint8]
Byte3D: TypeAlias = NDArray[np.uint8]
UShort3D: TypeAlias = NDArray[np.uint16]
Int1D: TypeAlias = NDArray[np.int32]
Int2D: TypeAlias = NDArray[np.int32]
Long1D: TypeAlias = NDArray[np.int64]
Long2D: TypeAlias = NDArray[np.int64]
Key1D: TypeAlias = NDArray[np.uint64]
Float1D: TypeAlias = NDArray[np.float32]
Float2D: TypeAlias = NDArray[np.float32]
Float3D: TypeAlias = NDArray[np.float32]
StridedFloat2D: TypeAlias = NDArray[np.float32]
StridedFloat3D: TypeAlias = NDArray[np.float32]
Double1D: TypeAlias = NDArray[np.float64]
Double2D: TypeAlias = NDArray[np.float64]
Double3D: TypeAlias = NDArray[np.float64]
DoubleImage: TypeAlias = NDArray[np.float64]
IntegerImage: TypeAlias = NDArray[np.uint8 | np.uint16]
CoarseImage: TypeAlias = NDArray[np.uint8 | np.uint16]
NumericImage: TypeAlias = NDArray[np.uint8 | np.uint16 | np.float64]
Real2D: TypeAlias = NDArray[np.float32 | np.float64]
