"""A ribbed cast-iron grinder bed, solved by finite elements."""
