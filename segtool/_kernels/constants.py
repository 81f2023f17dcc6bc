"""Compile-time constants of the kernels.

setup.py passes each to Cython, which substitutes its value while parsing. They can therefore size C arrays, and loops
over them have fixed trip counts. Python code reads the same values as attributes of the package.
"""

# Vectorization
LANE_COUNT = 16  # float32 values per vectorized block; `sum_lanes` and `transpose_tile` are written for this value
DOUBLE_LANE_COUNT = 8  # float64 values per vectorized block
CACHE_LINE_BYTES = 64
FLOAT_BYTES = 4
FLOATS_PER_CACHE_LINE = CACHE_LINE_BYTES // FLOAT_BYTES
BLUR_BLOCK_SIZE = 64  # outputs per call of `convolve_block`
RUN_MASK_BITS = 32  # columns per bit mask of label changes
LAPLACIAN_LANE_COUNT = 4  # column vectors per pass over a node's edges

# IEEE 754 single precision
FLOAT_MANTISSA_BITS = 23
FLOAT_EXPONENT_MASK = 255
FLOAT_EXPONENT_BIAS = 127
FLOAT_SIGN_BIT = 31

# 64-bit keys
HALF_KEY_BITS = 32
KEY_CACHE_BITS = 10
KEY_CACHE_SIZE = 1 << KEY_CACHE_BITS
MIN_TABLE_SIZE = 8
EDGES_PER_REGION = 3  # a planar graph has fewer than 3 edges per node
OVERLAPS_PER_LABEL = 4  # an estimate, used only as the initial capacity of a hash table

# Pixel neighborhoods
NEIGHBOR_COUNT = 8
NEIGHBORHOOD_SIZE = NEIGHBOR_COUNT + 1  # 3 x 3, with the center

# Mean shift
MASKED_COLOR = 1e12  # outside the support of every color kernel
MIN_BLOCK_LANE_COUNT = 4  # with fewer unconverged pixels, queueing them is faster than iterating their block

# Region features
MAX_CHANNEL_COUNT = 5  # maximum channel count; the first feature maps are the color channels
FEATURE_MAP_COUNT = LANE_COUNT  # one vector holds all maps of a pixel
MAX_FEATURE_COUNT = 512
HISTOGRAM_COUNT = 4  # lightness, two chroma channels, texture
HISTOGRAM_BIN_COUNT = 32
TOTAL_BIN_COUNT = HISTOGRAM_COUNT * HISTOGRAM_BIN_COUNT
TEXTURE_HISTOGRAM = 3  # its index
ORIENTATION_COUNT = 8
UNIFORM_VARIANCE_DIVISOR = 12  # a uniform distribution of width w has variance w² / 12

# Tree ensembles
SAMPLE_BLOCK_SIZE = 32  # samples per block of a feature table
MAX_LEAF_COUNT = 32  # maximum leaves per tree: the bits of an int32 mask

# Graphs
MIN_AFFINITY_EXPONENT = -40  # keeps float32 affinities far from the subnormal range
MIN_MATCH_WEIGHT_RATIO = 0.4  # of a node's heaviest edge, for an edge to be matched
BISECTION_TERM_COUNT = 4  # x, y, guide, 1

# CIE 1976 L*a*b* and L*u*v*, with illuminant D65
LIGHTNESS_SCALE = 116.0
LIGHTNESS_OFFSET = 16.0
LAB_A_SCALE = 500.0
LAB_B_SCALE = 200.0
LUV_CHROMA_SCALE = 13.0
WHITE_X = 0.95047
WHITE_Z = 1.08883
WHITE_U = 0.19783982
WHITE_V = 0.46833630
