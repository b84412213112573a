"""The methods, which know no service and no job kind."""
