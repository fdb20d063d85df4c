import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="mxfix",
    version=re.search(r'__version__ = "(.+)"', (HERE / "mxfix" / "__init__.py").read_text("utf-8")).group(1),
    description="Drop-in patches for MXNet 1.x: bucket keys, safe re-binding, input order and today's NumPy",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["mxfix", "mxfix.*"]),
    py_modules=["pytest_mxfix"],
    package_data={"mxfix": ["py.typed"]},
    python_requires=">=3.7",
    install_requires=["numpy>=1.14", "wrapt>=1.16", "tqdm>=4.40", 'setuptools>=66.1; python_version >= "3.12"'],
    extras_require={
        # An extra, so that installing mxfix never replaces a GPU build.
        "cpu": ["mxnet>=1.1,<2"],
        "onnx": ["onnx>=1.13", "onnxruntime>=1.14"],
        "plot": ["matplotlib"],
        "test": ["pytest>=7", "pytest-xdist", "hypothesis", "matplotlib"],
    },
    entry_points={
        "console_scripts": ["mxfix = mxfix.cli:main"],
        "pytest11": ["mxfix = pytest_mxfix"],
    },
    classifiers=["Framework :: Pytest", "Programming Language :: Python :: 3", "Typing :: Typed"],
    zip_safe=False,
)
