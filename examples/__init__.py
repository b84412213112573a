"""Example specs. This folder is installed as the package `knowlab_examples`."""
