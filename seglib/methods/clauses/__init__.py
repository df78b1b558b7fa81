"""Churn rules in conjunctive normal form: fragment encoding and OCAT (Liang et al., 2015)."""
