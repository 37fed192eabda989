"""What is in a model and where its time goes, as data, text and HTML pages."""
