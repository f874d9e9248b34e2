"""Support vector machines: one solver, its cross-validation, and the fitted machine."""
