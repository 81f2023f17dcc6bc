"""Training of the built-in models. This package is not installed with segtool; see README.md."""

import os

# Images are processed in parallel, and results must not depend on the core count. This must precede importing NumPy.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
