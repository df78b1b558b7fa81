"""Biclustering of customers by service usage: LCVS (Lin et al., 2016) and heavy-usage groups."""
