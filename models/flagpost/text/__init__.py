"""Text processing: normalisation, tokenisation, n-gram hashing and language identification."""
