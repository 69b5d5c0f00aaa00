"""The store's format: a writer, and a reader that does not import it."""
