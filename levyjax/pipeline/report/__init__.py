"""Tables, figures and an HTML page from the records of finished jobs."""
