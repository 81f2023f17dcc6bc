"""The `segtool` command."""

import gc
import os

_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it


def main() -> None:
    gc.set_threshold(200_000)  # Imports allocate many objects but create no garbage, so collect rarely.
    # Smaller blocks would stay in the heap after an image has been decoded.
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")
    try:
        from segtool.cli import run
        from segtool.parallel import limit_blas_threads_at_startup
    except KeyboardInterrupt:
        raise SystemExit(_EXIT_INTERRUPTED) from None
    limit_blas_threads_at_startup()  # segtool runs its own threads, within the -j limit.
    run()


if __name__ == "__main__":
    main()
