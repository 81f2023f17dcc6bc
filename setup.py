"""Compile segtool/_kernels into one extension module for each instruction set.

SEGTOOL_BUILDS lists the builds to make. `native` is the fastest that this processor runs; a release needs `all`.
"""

import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path
from threading import Lock

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("segtool/_kernels")
CONSTANTS = KERNELS / "constants.py"
# Types and base classes are declared before their use; the order of the other files is free.
TYPES = [KERNELS / "c_types.py", KERNELS / "region_statistics.py", KERNELS / "mean_shift.py"]
SOURCES = [*TYPES, *sorted(set(KERNELS.glob("[a-z]*.py")) - {CONSTANTS, *TYPES})]
IS_GNU_LIKE = os.name != "nt"
# Without contraction every build rounds identically. The other flags let loops vectorize.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno", "-fno-wrapv"]
# GCC would unroll or fuse the loops over lanes before it tries to vectorize them, and then fail to.
GCC_FLAGS = ["--param=max-completely-peel-times=8", "-fno-loop-unroll-and-jam"]
# CC may hold a launcher or flags, as in "ccache gcc".
COMPILER_COMMAND = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
BUILD_FLAGS = {
    "baseline": [],
    "avx2": ["-mavx2"],
    "avx512": ["-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512"],
    "checked": ["-O1"],
}
DIRECTIVES = {
    "language_level": 3,
    "infer_types": True,
    "wraparound": False,
    "cdivision": True,
    "show_performance_hints": False,
    # Signatures and pickling are not needed, and take time to compile.
    "binding": False,
    "auto_pickle": False,
}
HAS_WIDER_BUILDS = IS_GNU_LIKE and platform.machine() == "x86_64"


def detect_native_build() -> str:
    if not HAS_WIDER_BUILDS:
        return "baseline"
    macros = subprocess.check_output([*COMPILER_COMMAND, "-march=native", "-dM", "-E", "-"], input="", text=True)
    return "avx512" if "__AVX512VL__" in macros else "avx2" if "__AVX2__" in macros else "baseline"


def list_requested_builds() -> list[str]:
    """By default the baseline is among them, so that an installation can move to another processor."""
    groups = {
        "native": [detect_native_build()],
        "all": ["baseline", "avx2", "avx512"] if HAS_WIDER_BUILDS else ["baseline"],
    }
    names = (os.environ.get("SEGTOOL_BUILDS") or "native,baseline").split(",")
    return sorted({build for name in names for build in groups.get(name, [name])})


def require_compiler() -> None:
    if IS_GNU_LIKE and not shutil.which(COMPILER_COMMAND[0]):
        raise SystemExit(
            f"segtool needs a C compiler, and '{COMPILER_COMMAND[0]}' was not found. Install one with "
            "'apt install build-essential python3-dev' (Debian, Ubuntu), 'dnf install gcc python3-devel' (Fedora) "
            "or 'xcode-select --install' (macOS)."
        )


def is_gcc() -> bool:
    return "Free Software Foundation" in subprocess.check_output([*COMPILER_COMMAND, "--version"], text=True)


def create_extension(build: str) -> Extension:
    flags = FLAGS + GCC_FLAGS * is_gcc() + BUILD_FLAGS[build] if IS_GNU_LIKE else []
    return Extension(f"segtool._kernels._{build}", sources=[], extra_compile_args=flags)


def format_constants() -> str:
    """Declare the constants with DEF, which Cython substitutes as literals, also in array sizes."""
    constants = runpy.run_path(str(CONSTANTS))
    return "".join(f"DEF {name} = {value!r}\n" for name, value in constants.items() if name.isupper())


def translate_to_c(module: str) -> list[str]:
    """Return the C source of one module that includes every kernel file, so that they can inline each other."""
    unit = Path("build/kernels", module.rpartition(".")[2] + ".pyx")
    text = format_constants() + "".join(f'include "{source.name}"\n' for source in SOURCES)
    if not unit.exists() or unit.read_text() != text:
        unit.parent.mkdir(parents=True, exist_ok=True)
        unit.write_text(text)
    checks = dict.fromkeys(["boundscheck", "initializedcheck"], unit.stem == "_checked")
    (translated,) = cythonize(
        Extension(module, [unit.as_posix()]), include_path=[str(KERNELS)], compiler_directives=DIRECTIVES | checks
    )
    return translated.sources


class BuildKernels(build_ext):
    """Translates a build only when it is to be compiled, and while the C compiler works on the one before."""

    cython_lock = Lock()  # Cython is not thread-safe

    def build_extension(self, ext: Extension) -> None:
        with self.cython_lock:
            ext.sources = translate_to_c(ext.name)
        super().build_extension(ext)


require_compiler()
setup(
    ext_modules=[create_extension(build) for build in list_requested_builds()],
    cmdclass={"build_ext": BuildKernels},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
