"""The REST service and the dashboard."""
