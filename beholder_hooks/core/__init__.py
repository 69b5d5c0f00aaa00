"""Everything but the adapters and the pages. Nothing here imports a framework.

Each subpackage imports only from those before it: data, files, measure, diagnosis, render, store, training.
The modules beside them hold the public names.
"""
