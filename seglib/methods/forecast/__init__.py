"""Forecasts of the purchases and spend of each customer, from dated transactions."""
