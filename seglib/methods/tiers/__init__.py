"""The airline paper: χ² selection, levels, tiers and frequent biclusters."""
