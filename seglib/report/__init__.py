"""Tables, figures, claims and the manifest that a notebook leaves behind."""
