"""The output types of `--write`. `registry` lists them; the other modules render and encode them."""
