"""The exact cache of embeddings, with one entry for each input."""
