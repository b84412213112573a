"""The two things about a build that pyproject.toml can't say."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import setup

if not Path("knowlab/core").is_dir():
    sys.exit(
        "knowlab/core should be a symbolic link to core/, and this checkout has none. "
        "Clone it again with `git clone --config core.symlinks=true`, or install a wheel."
    )

# All that lies in the build folder is packed, so an earlier build's would ship modules long gone.
with TemporaryDirectory() as build_folder:
    setup(options={"build": {"build_base": build_folder}})
