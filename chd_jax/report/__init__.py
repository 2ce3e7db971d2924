"""Tables, text, plots and the HTML pages."""
