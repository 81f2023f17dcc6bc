"""Many images in one run: find them, plan their outputs, and run the jobs."""
