"""--help, --version, shell completion, and the modules that a command imports."""

import os
import subprocess
import sys

import pytest
from helpers import SAMPLES

from segtool import _kernels


def list_imported_modules(cli, *arguments):
    process = cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    return {line.split("|")[-1].strip() for line in process.errors.splitlines()}


@pytest.mark.parametrize("arguments", ["--help", "ncut --help"])
def test_help_does_not_import_numpy(cli, arguments):
    assert "numpy" not in list_imported_modules(cli, *arguments.split())


@pytest.mark.parametrize("method", ["meanshift", "ncut"])
def test_default_run_imports_no_optional_library(cli, method):
    modules = list_imported_modules(cli, method, SAMPLES / "rocket.jpg")
    assert "numpy" in modules
    assert modules & {"scipy", "tifffile", "threadpoolctl", "tqdm", "lightgbm"} == set()


def test_help_groups_commands(cli):
    assert f"Baselines:{os.linesep}  kmeans" in cli("--help").stdout.decode()


def test_help_groups_options(cli):
    help_text = cli("meanshift", "--help").stdout.decode()
    expected_lines = "Segmentation:", "  --scene", "Output:", "Method parameters:", "  --kernel"
    offsets = [help_text.index(f"\n{line}") for line in expected_lines]
    assert offsets == sorted(offsets)


def test_completion_lists_choices(cli):
    variables = {"_SEGTOOL_COMPLETE": "bash_complete", "COMP_WORDS": "segtool ncut --graph g", "COMP_CWORD": "3"}
    assert cli(env=os.environ | variables).stdout.split() == [b"plain,grid"]


@pytest.mark.parametrize("build", _kernels.list_supported_builds())
def test_version_names_build(build):
    command = [sys.executable, "-m", "segtool", "--version"]
    assert build in subprocess.check_output(command, env=os.environ | {"SEGTOOL_BUILD": build}, text=True)
