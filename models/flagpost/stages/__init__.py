"""The networks that the cascade runs, one module per kind of stage."""
