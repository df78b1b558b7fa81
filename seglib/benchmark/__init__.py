"""A benchmark that judges segments and churn models by what customers do next."""
