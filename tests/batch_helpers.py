"""Inputs and outputs of batch runs."""

import json
import os
from pathlib import Path

from helpers import add_noise, load_sample, save_image


def parse_statuses(stdout):
    """Map each input path to its status, from the output of --json."""
    return {line["input"].replace(os.sep, "/"): line["status"] for line in map(json.loads, stdout.splitlines())}


def save_photographs(count):
    """Write `count` different photographs to the directory `in`."""
    for index in range(count):
        save_image(f"in/{index:03}.jpg", add_noise(load_sample("chelsea.png"), 2, index))


def count_summaries(directory="segmented"):
    return len(list(Path(directory).glob("*.json")))
