"""One answer for each kind of query: from a site's rows to a vector, or to peaks."""
