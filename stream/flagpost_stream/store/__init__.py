"""All of flagpost's SQL. Functions take a connection, and `database.Store` runs each as one transaction."""
