"""Seeded segmentation for ncut: from a user's strokes or points to the class of every pixel.

`reader` decodes the marker image, `canvas` removes its background, and `strokes` groups its colors into classes.
`seeds` adds the points, `region_graph` builds the graph, and `segment` runs the random walker.
"""

from dataclasses import replace
from typing import TypeVar

from segtool.option_spec import LoadedMarkers
from segtool.options import NcutOptions, Options

AnyOptions = TypeVar("AnyOptions", bound=Options)


def load_marker_option(options: AnyOptions) -> AnyOptions:
    """Return `options` with the decoded markers in place of their source, so that a batch reads the file once."""
    if not isinstance(options, NcutOptions) or not options.marker_option:
        return options
    from segtool.methods.markers.reader import read_markers
    from segtool.methods.markers.seeds import list_class_values

    loaded = options
    if not isinstance(options.markers, LoadedMarkers | None):
        loaded = replace(options, markers=read_markers(options.markers))
    list_class_values(loaded)  # raises UsageError for an invalid class count
    return loaded
