"""Typical scripts around other libraries: they read images and write files, and run a batch in a pool of two.

    python peers.py NAME IMAGE... -o DIRECTORY

Each peer imports only what it needs, so that it is timed fairly.
"""

import os
import sys
from pathlib import Path


def run_opencv(source, output_prefix):
    import cv2

    cv2.imwrite(f"{output_prefix}.png", cv2.pyrMeanShiftFiltering(cv2.imread(source), 7, 16))


def run_opencv_grabcut(source, output_prefix):
    """The environment variable STROKES names the markers: 1 on the object, 2 on the background."""
    import cv2
    import numpy as np

    strokes = cv2.imread(os.environ["STROKES"], cv2.IMREAD_GRAYSCALE)
    mask = np.array([cv2.GC_PR_BGD, cv2.GC_FGD, cv2.GC_BGD], np.uint8)[strokes]
    cv2.grabCut(cv2.imread(source), mask, None, None, None, 5, cv2.GC_INIT_WITH_MASK)
    cv2.imwrite(f"{output_prefix}.labels.png", 2 - mask % 2)  # the object's two codes are odd


def run_orfeo(source, output_prefix):
    import subprocess

    settings = ["-spatialr", "5", "-ranger", "15", "-minsize", "500", "-mode", "raster", "-progress", "0"]
    arguments = [
        "otbcli_LargeScaleMeanShift",
        "-in",
        source,
        *settings,
        "-mode.raster.out",
        f"{output_prefix}.labels.tif",
        "uint32",
    ]
    threads = {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "2"}
    subprocess.run(arguments, env=os.environ | threads, cwd=output_prefix.parent, stdout=subprocess.DEVNULL, check=True)


def run_grass(source, output_prefix):
    import subprocess

    steps = (
        'r.in.gdal input="$1" output=scene',  # which also makes a group of the bands
        "g.region raster=scene.red",
        "i.segment group=scene output=segments threshold=0.05 minsize=500 memory=2000",
        'r.out.gdal -c input=segments output="$2"',
    )
    script = ["sh", "-c", " && ".join(steps), "sh", source, f"{output_prefix}.labels.tif"]
    subprocess.run(
        ["grass", "-c", source, f"{output_prefix}.project", "--exec", *script], capture_output=True, check=True
    )


def run_cellpose(source, output_prefix):
    """Print the seconds of one forward pass of Cellpose 3's network. They do not depend on its weights."""
    import time

    import numpy as np
    import torch
    from cellpose.resnet_torch import CPnet
    from PIL import Image

    gray = np.asarray(Image.open(source).convert("F")) / 255
    padded = np.pad(gray, [(0, -length % 8) for length in gray.shape])  # the network pools three times
    inputs = torch.from_numpy(np.stack([padded, 0 * padded])[None])
    network = CPnet([2, 32, 64, 128, 256], 3, 3).eval()
    with torch.inference_mode():
        start = time.perf_counter()
        network(inputs)
        print(time.perf_counter() - start)


def run_edison(pixels):
    import pymeanshift

    return pymeanshift.segment(pixels, 7, 6.5, 20, 0)[1]


def run_skimage_ncut(pixels):
    from skimage import graph, segmentation

    superpixels = segmentation.slic(pixels, n_segments=400, compactness=30)
    return graph.cut_normalized(superpixels, graph.rag_mean_color(pixels, superpixels, mode="similarity"), rng=0)


def run_sklearn_meanshift(pixels):
    from sklearn.cluster import MeanShift

    return MeanShift(bandwidth=30, bin_seeding=True).fit_predict(pixels.reshape(-1, 3))


def run_sklearn_modes(source, output_prefix):
    """Label a CSV of points, with the bandwidth of the segtool command."""
    import numpy as np
    from sklearn.cluster import MeanShift

    points = np.loadtxt(source, delimiter=",", skiprows=1)
    labels = MeanShift(bandwidth=2, bin_seeding=True, n_jobs=2).fit_predict(points)
    np.savetxt(f"{output_prefix}.csv", np.column_stack([points, labels]), "%.6f,%.6f,%d")


def run_sklearn_spectral(pixels):
    """Cluster the graph of `segtool ncut --graph grid --sigma-color 4`, and print the k-way Ncut value."""
    import numpy as np
    from scipy import sparse
    from sklearn.cluster import spectral_clustering

    colors = convert_to_lab(pixels)
    width = pixels.shape[1]
    index = np.arange(len(colors), dtype=np.int32).reshape(-1, width)
    source_grids = index[:, :-1], index[:-1, 1:], index[:-1], index[:-1, :-1]
    first = np.concatenate([grid.ravel() for grid in source_grids])
    second = first + np.repeat(
        np.array([1, width - 1, width, width + 1], np.int32), [grid.size for grid in source_grids]
    )
    weights = np.exp(-((colors[first] - colors[second]) ** 2).sum(1) / 32) + 1e-4
    graph = sparse.csr_matrix((weights, (first, second)), (index.size, index.size))
    labels = spectral_clustering(
        graph + graph.T, n_clusters=8, eigen_solver="amg", assign_labels="cluster_qr", random_state=0
    )
    endpoint_labels = labels[np.concatenate([first, second])]
    is_cut = np.tile(labels[first] != labels[second], 2)
    print(
        (
            np.bincount(endpoint_labels, np.tile(weights, 2) * is_cut)
            / np.bincount(endpoint_labels, np.tile(weights, 2))
        ).sum()
    )
    return labels


def run_sklearn_kmeans(pixels):
    from sklearn.cluster import KMeans

    return KMeans(8, random_state=0).fit_predict(convert_to_lab(pixels))


def run_sklearn_dbscan(pixels):
    import numpy as np
    from sklearn.cluster import DBSCAN

    colors, pixel_to_color, counts = np.unique(convert_to_lab(pixels), axis=0, return_inverse=True, return_counts=True)
    return DBSCAN(eps=2, min_samples=100).fit_predict(colors, sample_weight=counts)[pixel_to_color] + 1


def run_skimage_felzenszwalb(pixels):
    from skimage.segmentation import felzenszwalb

    return felzenszwalb(pixels, scale=600, sigma=0.8, min_size=31)


def run_skimage_felzenszwalb_fields(pixels):
    from skimage.segmentation import felzenszwalb

    return felzenszwalb(pixels, scale=250, sigma=0.8, min_size=2500) + 1


def run_skimage_watershed(pixels):
    """Apply Otsu's threshold, then a watershed to the distance transform of the smaller class."""
    from scipy import ndimage
    from skimage import feature, filters, segmentation

    gray = filters.gaussian(pixels.mean(axis=2), 1)
    foreground = gray > filters.threshold_otsu(gray)
    foreground = ~foreground if foreground.mean() > 0.5 else foreground
    distances = ndimage.distance_transform_edt(foreground)
    seeds = 0 * foreground
    seeds[tuple(feature.peak_local_max(distances, 7, labels=ndimage.label(foreground)[0], exclude_border=False).T)] = 1
    return segmentation.watershed(-distances, ndimage.label(seeds)[0], mask=foreground)


def run_skimage_slic(pixels):
    from skimage.segmentation import slic

    return slic(pixels, n_segments=500)  # this yields about 400


def run_opencv_lsc(pixels):
    import cv2

    superpixels = cv2.ximgproc.createSuperpixelLSC(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab), region_size=18)
    superpixels.iterate(10)
    superpixels.enforceLabelConnectivity()
    return superpixels.getLabels() + 1


def convert_to_lab(pixels):
    from skimage.color import rgb2lab

    return rgb2lab(pixels).reshape(-1, 3)


# These read and write their own files.
FILE_PEERS = {
    "opencv": run_opencv,
    "opencv_grabcut": run_opencv_grabcut,
    "cellpose": run_cellpose,
    "orfeo": run_orfeo,
    "grass": run_grass,
    "sklearn_modes": run_sklearn_modes,
}
# These map RGB pixels (H, W, 3) to labels.
ARRAY_PEERS = {
    "edison": run_edison,
    "skimage_ncut": run_skimage_ncut,
    "sklearn_meanshift": run_sklearn_meanshift,
    "sklearn_spectral": run_sklearn_spectral,
    "sklearn_kmeans": run_sklearn_kmeans,
    "sklearn_dbscan": run_sklearn_dbscan,
    "skimage_felzenszwalb": run_skimage_felzenszwalb,
    "skimage_felzenszwalb_fields": run_skimage_felzenszwalb_fields,
    "skimage_watershed": run_skimage_watershed,
    "skimage_slic": run_skimage_slic,
    "opencv_lsc": run_opencv_lsc,
}


def run_peer(name, source, output_directory):
    output_prefix = Path(output_directory, Path(source).stem)
    if name in FILE_PEERS:
        return FILE_PEERS[name](source, output_prefix)
    import numpy as np
    from PIL import Image

    pixels = np.array(Image.open(source).convert("RGB"))
    labels = ARRAY_PEERS[name](pixels).reshape(pixels.shape[:2])
    Image.fromarray(labels.astype(np.uint16)).save(f"{output_prefix}.labels.png")


if __name__ == "__main__":
    name, *sources, _, output_directory = sys.argv[1:]
    if len(sources) == 1:
        run_peer(name, sources[0], output_directory)
    else:
        from multiprocessing import Pool

        os.environ["OMP_NUM_THREADS"] = "1"  # the pool fills both cores; BLAS threads on top would slow it down

        with Pool(2) as pool:
            pool.starmap(run_peer, [(name, source, output_directory) for source in sources], chunksize=1)
