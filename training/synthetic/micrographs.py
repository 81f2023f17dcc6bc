"""The images of the shift network's generator, as uint8 examples for the scene classifier."""

import numpy as np

from training.shift_network.synthetic import distractors
from training.shift_network.synthetic.renderers import render_random_image
from training.synthetic.effects import sample_log_uniform, simulate_camera

_MIN_OBJECT_COUNT = 6


def generate_micrograph(rng: np.random.Generator) -> np.ndarray:
    """Generate cells, tissue, grains or particles in a random modality, sometimes with annotations."""
    image, labels = render_random_image(rng)
    while len(np.unique(labels)) <= _MIN_OBJECT_COUNT:
        image, labels = render_random_image(rng)
    noise = 255 * image.std() * sample_log_uniform(rng, 0.02, 0.4)
    is_gray = np.ptp(image, axis=2).max() < 1 / 255
    for add_distractor in (distractors.add_writing, distractors.add_data_bar, distractors.add_padding):
        if rng.random() < 0.05:
            add_distractor(rng, image, labels)
    return simulate_camera(rng, 255 * (image[..., :1] if is_gray else image), 0, noise)
