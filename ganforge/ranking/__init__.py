"""Result files in; ranked tables out, as text, Markdown, CSV, JSON, LaTeX, plots or one HTML page."""
