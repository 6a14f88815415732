"""One document type for reports, with a text and an HTML renderer. Imports no task."""
