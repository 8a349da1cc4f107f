"""A site's rows: which ones an answer uses, and the passes that read them."""
