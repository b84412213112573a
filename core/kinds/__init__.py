"""The job kinds, a folder each."""
