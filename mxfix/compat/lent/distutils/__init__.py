"""The helpers that scripts take from distutils. What builds packages is left to setuptools."""
