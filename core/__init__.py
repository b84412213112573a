"""The science, and the storage that the API and the workers share."""
