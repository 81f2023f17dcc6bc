"""Aliases of C types. The name of an array type gives its element type and number of dimensions."""

import cython

Int = cython.typedef(cython.Py_ssize_t)
Key = cython.typedef(cython.ulonglong)
Float = cython.typedef(cython.float)
Double = cython.typedef(cython.double)
FloatBits = cython.union(value=cython.float, bits=cython.uint)

Byte1D = cython.typedef(cython.uchar[::1])
Byte2D = cython.typedef(cython.uchar[:, ::1])
Byte3D = cython.typedef(cython.uchar[:, :, ::1])
UShort3D = cython.typedef(cython.ushort[:, :, ::1])
Int1D = cython.typedef(cython.int[::1])
Int2D = cython.typedef(cython.int[:, ::1])
Long1D = cython.typedef(cython.longlong[::1])
Long2D = cython.typedef(cython.longlong[:, ::1])
Key1D = cython.typedef(cython.ulonglong[::1])
Float1D = cython.typedef(cython.float[::1])
Float2D = cython.typedef(cython.float[:, ::1])
Float3D = cython.typedef(cython.float[:, :, ::1])
StridedFloat2D = cython.typedef(cython.float[:, :])
StridedFloat3D = cython.typedef(cython.float[:, :, :])
Double1D = cython.typedef(cython.double[::1])
Double2D = cython.typedef(cython.double[:, ::1])
Double3D = cython.typedef(cython.double[:, :, ::1])

# Images of shape (H, W, C). They are const because they may be the user's read-only arrays.
ByteImage = cython.typedef(cython.const[cython.uchar][:, :, ::1])
UShortImage = cython.typedef(cython.const[cython.ushort][:, :, ::1])
DoubleImage = cython.typedef(cython.const[cython.double][:, :, ::1])
IntegerImage = cython.fused_type(ByteImage, UShortImage)
NumericImage = cython.fused_type(ByteImage, UShortImage, DoubleImage)
CoarseImage = cython.fused_type(ByteImage, UShortImage)  # specialized independently of IntegerImage
Real2D = cython.fused_type(Float2D, Double2D)
